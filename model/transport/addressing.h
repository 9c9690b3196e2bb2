// Whether a request's addresses are those of a QP, and how a completion reports them.
#pragma once

#include <algorithm>

#include "model/transport/request.h"
#include "model/transport/rings/completion.h"
#include "model/transport/roce.h"

namespace uhca::model {

// A port answers to a few GIDs that are not in its table.
[[gnu::cold]] bool is_for_unlisted_gid(const PortState& port, const Qp& qp, const Gid& destination);

// The request must have a GRH.
UHCA_INLINE bool is_addressed(const PortState& port, const Qp& qp, const Request& request) {
  if (request.ethernet) return is_addressed_to(port, qp, *request.grh, *request.ethernet);
  return is_multicast(request.dlid) ||
         std::ranges::find(port.gids, request.grh->destination) != port.gids.end() ||
         is_for_unlisted_gid(port, qp, request.grh->destination);
}

// Returns the port's P_Key that admits the request, a full member's if there is one, or else 0.
u16 matching_pkey(const PortState& port, const Request& request);

// QP0 is in no partition, and QP1 is in all of its port's.
bool any_pkey_will_do(const PortState& port, const Qp& qp, const Request& request);

Origin origin_of(const AdapterState& adapter, const Qp& qp, const Request& request);

}  // namespace uhca::model
