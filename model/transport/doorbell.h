// Where a process enters the engine.
#pragma once

#include "model/transport/fast_path.h"

namespace uhca::model {

// Serves a store to a UAR page.
void ring_doorbell(Worker& worker, AdapterState& adapter, u32 uar, u32 offset, u64 stored);

inline u32 doorbell_qp(u64 stored) { return static_cast<u32>(big_endian(stored)) >> 8; }

// This is the part of ring_connection() that is not worth inlining. It leaves the engine.
void ring_rest(Worker& worker, Connection& connection) noexcept;

UHCA_INLINE bool is_biased(const Worker& worker, const Connection& connection) {
  return worker.standing_lease() == connection.biased_under && is_current(worker, connection);
}

// The daemon may take a biased claim once this thread has left, and pass it to another thread.
// ThreadSanitizer cannot see that order.
UHCA_INLINE void leave_biased(Worker& worker, const Connection& connection) {
  note_release(&connection.qp->send.holder);
  worker.leave();
}

// Does what ring_doorbell() does, for a cached connection and a worker that is outside the engine.
// One WQE on a biased queue takes no loop and no atomic operation.
UHCA_INLINE void ring_connection(Worker& worker, Connection& connection) {
  worker.enter(connection.id);
  if (is_biased(worker, connection)) [[likely]] {
    const u16 blocks = backlog(connection);
    if ((blocks == 1 || blocks == head_wqe(connection).blocks()) &&
        send_fast(worker, connection) == Step::kDone) [[likely]] {
      return leave_biased(worker, connection);
    }
    // If the bias ends now, the daemon takes over both the claim and the WQE that was just read.
    note_release(&connection.qp->send.holder);
    note_release(&work_left_to_daemon);
  }
  ring_rest(worker, connection);
}

// Runs one of the UAR's stalled send queues again, so that a poll costs the same however many there
// are. Returns the `cursor` for the next call, which is zero at the start and end of a round.
u32 resume_stalled(Worker& worker, AdapterState& adapter, u32 uar, u32 cursor);

// A poll calls this when it comes to a withheld CQE.
void finish_withheld(Worker& worker, AdapterState& adapter, u32 cq, u32 wanted);

// Has the QP's owner try again at its next empty poll, and the daemon if the owner does not poll.
void stall(Worker& worker, AdapterState& adapter, Qp& qp);

}  // namespace uhca::model
