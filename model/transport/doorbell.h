// Where a process enters the engine.
#pragma once

#include "model/transport/express.h"

namespace uhca::model {

// A store to a UAR page.
void ring_doorbell(Worker& worker, AdapterState& adapter, u32 uar, u32 offset, u64 stored);

inline u32 doorbell_qp(u64 stored) { return static_cast<u32>(big_endian(stored)) >> 8; }

// The part of ring_lane() that is not worth inlining. It leaves the engine.
void run_rest(Worker& worker, Lane& lane) noexcept;

// The same as ring_doorbell(), for a QP that has a lane and a worker that is outside the engine.
// One WQE on a queue that the thread keeps takes no loop and no atomic operation.
UHCA_INLINE void ring_lane(Worker& worker, Lane& lane) {
  worker.enter(lane.id);
  if (worker.permit() == lane.kept_under && is_current(worker, lane) && backlog(lane) == 1 &&
      send_head(worker, lane) == Progress::kSent) [[likely]] {
    return worker.leave();
  }
  run_rest(worker, lane);
}

// Runs one of the UAR's stalled send queues again, so that a poll costs the same however many there
// are. Returns the `cursor` for the next call, which is zero at the start and end of a round.
u32 resume_stalled(Worker& worker, AdapterState& adapter, u32 uar, u32 cursor);

// For a poll that has come to a withheld CQE.
void finish_withheld(Worker& worker, AdapterState& adapter, u32 cq, u32 wanted);

// Has the QP's owner try again at its next empty poll, and the daemon if the owner does not poll.
void stall(Worker& worker, AdapterState& adapter, Qp& qp);

}  // namespace uhca::model
