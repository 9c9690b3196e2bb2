// Where a process enters the engine.
#pragma once

#include "model/engine/express/express.h"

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

// Runs the UAR's stalled send queues again.
void resume_stalled(Worker& worker, AdapterState& adapter, u32 uar);

// Has the QP's owner try again at its next empty poll, and the daemon if the owner does not poll.
void stall(Worker& worker, AdapterState& adapter, Qp& qp);

}  // namespace uhca::model
