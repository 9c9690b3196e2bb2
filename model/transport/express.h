// Sending plain messages on a lane: SEND, WRITE or READ, of one piece of data and at most a
// segment.
//
// A lane refuses nothing. A message that is not plain, or for which anything is missing, it leaves
// to the requester.
#pragma once

#include "model/transport/lane.h"

namespace uhca::model {

enum class Progress : u8 {
  kSent,   // and retired
  kAgain,  // the lane has learnt a key
  kStuck,
};

// What is known of a message when the code is compiled. A short one has a WQE of one block, is one
// packet at any MTU, and finds its receive in a QP's own queue and that queue's CQ claimed.
enum class Shape : u8 { kShort, kAny };

template <Shape, Operation, Extra = Extra::kNone>
[[gnu::noinline]] Progress send_plain(Worker& worker, Lane& lane, const u8* wqe);

UHCA_INLINE Progress send_head(Worker& worker, Lane& lane) {
  using enum Operation;
  const u16 head = lane.qp->send.head;
  const u8* wqe = lane.ring + u64{head & lane.block_mask} * MLX5_SEND_WQE_BB;
  constexpr u64 kCounterAndQp = 0x00ffff00'ffffff00;
  if ((load_be<u64>(wqe) & kCounterAndQp) != (u64{head} << 40 | static_cast<u32>(lane.id << 8)))
      [[unlikely]] {
    return Progress::kStuck;
  }
  const u8 opcode = wqe[3];
  if (opcode == MLX5_OPCODE_RDMA_WRITE) return send_plain<Shape::kShort, kWrite>(worker, lane, wqe);
  if (opcode == MLX5_OPCODE_SEND) return send_plain<Shape::kShort, kSend>(worker, lane, wqe);
  if (opcode == MLX5_OPCODE_RDMA_READ) return send_plain<Shape::kShort, kRead>(worker, lane, wqe);
  if (opcode == MLX5_OPCODE_SEND_IMM)
    return send_plain<Shape::kShort, kSend, Extra::kImmediate>(worker, lane, wqe);
  if (opcode == MLX5_OPCODE_RDMA_WRITE_IMM)
    return send_plain<Shape::kShort, kWrite, Extra::kImmediate>(worker, lane, wqe);
  return Progress::kStuck;
}

// In blocks of the ring.
UHCA_INLINE u16 backlog(const Lane& lane) {
  const u16 posted = big_endian(std::atomic_ref(*lane.record).load(std::memory_order_acquire));
  return posted - lane.qp->send.head;
}

// For the queue's runner. True if the queue is then empty.
inline bool run_express(Worker& worker, Lane& lane) {
  // Other threads may keep the queue full, and a post must return.
  constexpr u32 kMostSteps = 256;
  if ((lane.qp->send.delivered | lane.qp->send.waiting_until) != 0) return false;
  for (u32 step = 0; step < kMostSteps && is_current(worker, lane); ++step) {
    if (backlog(lane) == 0) return true;
    if (send_head(worker, lane) == Progress::kStuck) break;
  }
  return false;
}

}  // namespace uhca::model
