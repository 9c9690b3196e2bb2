// Where a process enters the engine.
#pragma once

#include "model/engine/worker.h"

namespace uhca::model {

// A store to a UAR page.
void ring_doorbell(Worker& worker, AdapterState& adapter, u32 uar, u32 offset, u64 stored);

// Runs the UAR's stalled send queues again.
void resume_stalled(Worker& worker, AdapterState& adapter, u32 uar);

// Has the QP's owner try again at its next empty poll, and the daemon if the owner does not poll.
void stall(Worker& worker, AdapterState& adapter, Qp& qp);

}  // namespace uhca::model
