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
  AdapterState* adapter;
  u32 number;
  u32 uar;
  Qp* qp;
  u64 generation;
  const u8* ring;
  const u8* ring_end;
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
void open_lane(Worker& worker, u64 generation, AdapterState& adapter, Qp& qp, AdapterState& peer,
               Qp& responder, const Request& request);

// The calling thread's lane for a QP, or null. It may be out of date.
inline const Lane* find_lane(const Worker& worker, const AdapterState& adapter, u32 number) {
  if (worker.lanes == nullptr) [[unlikely]]
    return nullptr;
  const Lane& lane = worker.lanes[number % kLanes];
  return lane.adapter == &adapter && lane.number == number ? &lane : nullptr;
}

inline bool is_current(const Worker& worker, const Lane& lane) {
  return lane.generation == worker.fabric().generation.load(std::memory_order_acquire);
}

// True if the WQE at the head has been sent and retired.
template <Operation kOperation, Extra kExtra = Extra::kNone>
[[gnu::flatten, gnu::noinline]] bool send_plain(Worker& worker, const Lane& lane, const u8* wqe);

// Sends plain messages from the head of the queue. True if that has emptied it.
[[gnu::always_inline]] inline bool run_express(Worker& worker, const Lane& lane) {
  constexpr u32 kMostMessages =
      256;  // other threads may keep the queue full, and a post must return
  const SendState& send = lane.qp->send;
  if ((send.delivered | send.waiting_until) != 0) [[unlikely]]
    return false;
  for (u32 sent = 0; sent < kMostMessages && is_current(worker, lane); ++sent) {
    const u16 posted = big_endian(std::atomic_ref(*lane.record).load(std::memory_order_acquire));
    if (posted == send.head) return true;
    const u8* wqe = lane.ring + u64{send.head & lane.block_mask} * MLX5_SEND_WQE_BB;
    const u8 opcode = wqe[3];
    bool done = false;
    if (opcode == MLX5_OPCODE_RDMA_WRITE) [[likely]] {
      done = send_plain<Operation::kWrite>(worker, lane, wqe);
    } else if (opcode == MLX5_OPCODE_SEND) [[likely]] {
      done = send_plain<Operation::kSend>(worker, lane, wqe);
    } else if (opcode == MLX5_OPCODE_RDMA_READ) {
      done = send_plain<Operation::kRead>(worker, lane, wqe);
    } else if (opcode == MLX5_OPCODE_SEND_IMM) {
      done = send_plain<Operation::kSend, Extra::kImmediate>(worker, lane, wqe);
    } else if (opcode == MLX5_OPCODE_RDMA_WRITE_IMM) {
      done = send_plain<Operation::kWrite, Extra::kImmediate>(worker, lane, wqe);
    }
    if (!done) [[unlikely]]
      break;
  }
  return false;
}

}  // namespace uhca::model
