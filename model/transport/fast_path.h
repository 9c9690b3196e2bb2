// The fast path sends a *plain* message on a cached connection: a SEND, WRITE or READ of one piece
// of data and at most a segment.
//
// It is built from the queues' templates (rings/), and it decides no error. It leaves to the
// general path any message that is not plain, or for which anything is missing.
#pragma once

#include "model/transport/connection.h"

namespace uhca::model {

// What is known of a message when the code is compiled. A short one has a WQE of one block, is one
// packet at any MTU, and finds its receive in a QP's own queue and that queue's CQ biased.
enum class Shape : u8 { kShort, kAny };

template <Shape, u8 kOpcode>
[[gnu::noinline]] Step send_plain(Worker& worker, Connection& connection, Wqe wqe);

UHCA_INLINE Wqe head_wqe(const Connection& connection) {
  return {connection.ring.at(connection.qp->send.head)};
}

// Returns how many blocks of the ring are posted and not yet retired.
UHCA_INLINE u16 backlog(const Connection& connection) {
  return connection.ring.counter() - connection.qp->send.head;
}

// Sends and retires the WQE at the head, of which nothing has been delivered. Any result but kDone
// and kAgain leaves the WQE to the general path.
UHCA_INLINE Step send_fast(Worker& worker, Connection& connection) {
  const Wqe wqe = head_wqe(connection);
  if (!wqe.is_at(connection.id, connection.qp->send.head)) [[unlikely]]
    return Step::kRefused;
  const u8 opcode = wqe.opcode();
  if (opcode == MLX5_OPCODE_RDMA_WRITE)
    return send_plain<Shape::kShort, MLX5_OPCODE_RDMA_WRITE>(worker, connection, wqe);
  if (opcode == MLX5_OPCODE_SEND)
    return send_plain<Shape::kShort, MLX5_OPCODE_SEND>(worker, connection, wqe);
  if (opcode == MLX5_OPCODE_RDMA_READ)
    return send_plain<Shape::kShort, MLX5_OPCODE_RDMA_READ>(worker, connection, wqe);
  if (opcode == MLX5_OPCODE_SEND_IMM)
    return send_plain<Shape::kShort, MLX5_OPCODE_SEND_IMM>(worker, connection, wqe);
  if (opcode == MLX5_OPCODE_RDMA_WRITE_IMM)
    return send_plain<Shape::kShort, MLX5_OPCODE_RDMA_WRITE_IMM>(worker, connection, wqe);
  return Step::kRefused;
}

// Repeats send_fast() for all but the last of the budget. Returns whether the queue is then empty.
UHCA_INLINE bool drain_fast(Worker& worker, Connection& connection, u32& budget) {
  const SendState& send = connection.qp->send;
  if ((send.delivered | send.waiting_until) != 0) return false;
  for (; budget > 1 && is_current(worker, connection); --budget) {
    if (backlog(connection) == 0) return true;
    if (send_fast(worker, connection) > Step::kAgain) break;
  }
  return false;
}

}  // namespace uhca::model
