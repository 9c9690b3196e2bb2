// The express lane: a connection whose checks have passed, kept as a card keeps a QP's context.
//
// Once the requester has delivered a segment, the route, the two QPs' states and their agreement
// stay true until the fabric's generation changes. Until then a plain message needs only its PSN,
// its keys and its bytes. The lane refuses nothing: a message that is not plain, or for which
// anything is missing from a cache, it leaves untouched to the requester.
#pragma once

#include "model/engine/responder.h"

namespace uhca::model {

inline constexpr u32 kLanes = 2048;

struct alignas(128) Lane {
  const Qp* qp;
  u64 generation;
  const u8* ring;
  u32* record;
  AdapterState* peer;
  Qp* responder;
  Srq* srq;
  Cq* cq;  // the responder's
  Origin origin;
  u32 block_mask;
  u32 local_adapter, local_pd;
  u32 remote_adapter, remote_pd;
  u32 frame;
  u32 log_mtu;
  bool may_write, may_read;
};

// After `request` has been executed, with every check made in `generation` or later.
void open_lane(Worker& worker, u64 generation, AdapterState& adapter, const Qp& qp,
               AdapterState& peer, Qp& responder, const Request& request);

// Sends plain messages from the head of the queue. True if that has emptied it.
bool run_express(Worker& worker, AdapterState& adapter, Qp& qp);

}  // namespace uhca::model
