#pragma once

#include "model/shared/arena.h"

namespace uhca::model {

// Empties all caches, revokes the leases of `workers` except the one that is `spared`, and returns
// once none of them can store any more: each is outside the engine, has noticed, or is not running.
// Their claims are then void. It waits for a running thread to finish one copy, and never for a
// stopped or dead one. Returns whether it met such a thread inside the engine.
bool quiesce(FabricState& fabric, WorkerSet workers = kEveryWorker, u64 spared = 0);

// Says whether quiesce() can make other processes' threads execute a memory barrier.
bool can_force_barriers();

// Lets quiesce() force barriers on this process's threads. Returns false if the kernel or a sandbox
// refuses.
bool accept_forced_barriers();

}  // namespace uhca::model
