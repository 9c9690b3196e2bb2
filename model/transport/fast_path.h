// The fast path sends a *plain* message on a cached connection: a SEND, WRITE, READ, atomic or
// datagram of one piece of data and at most a segment.
//
// It is built from the queues' templates (rings/), and it decides no error. It leaves to the
// general path any message that is not plain, or for which anything is missing.
#pragma once

#include "model/transport/connection.h"

namespace uhca::model {

using PlainSender = Step(Worker& worker, Connection& connection, Wqe wqe);

// These are indexed by whether the QP sends datagrams, and then by the WQE's opcode.
inline constexpr u32 kPlainOpcodes = 32;
extern const std::array<std::array<PlainSender*, kPlainOpcodes>, 2> kPlainSenders;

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
  if (!wqe.is_at(connection.id, connection.qp->send.head) || wqe.opcode() >= kPlainOpcodes)
      [[unlikely]] {
    return Step::kRefused;
  }
  return kPlainSenders[connection.is_datagram][wqe.opcode()](worker, connection, wqe);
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
