// The words for what went wrong.
#pragma once

#include <string>

#include "model/transport/privileged/route_table.h"
#include "model/transport/responder.h"

namespace uhca::model {

std::string describe(const AdapterState& adapter, const Fault& fault);
std::string describe(const Core& core, const Qp& qp, const Request& request, Objection objection);

// Why a connected QP's packets get no answer, as far as the whole fabric's state shows.
std::string why_unanswered(const RouteTable& routes, const Qp& qp);

// "host1 QP 0x1a", for a connected QP's peer.
std::string peer_name(const RouteTable& routes, const Qp& qp);

}  // namespace uhca::model
