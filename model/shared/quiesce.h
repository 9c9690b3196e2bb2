#pragma once

#include "model/shared/arena.h"

namespace uhca::model {

// Empties all caches, withdraws the permits of `workers` except the token that is `spared`, and
// returns once none of them can store under one: each is outside the engine, has noticed, or is not
// running. All that they held or kept is then free for the taking. It waits for a running thread to
// finish one copy, and never for a stopped or dead one. True if it met such a thread inside.
bool quiesce(FabricState& fabric, WorkerSet workers = kEveryWorker, u64 spared = 0);

// Whether quiesce() can make other processes' threads execute a memory barrier.
bool can_force_barriers();

// Lets it do so to this process's. False if the kernel or a sandbox refuses.
bool accept_forced_barriers();

}  // namespace uhca::model
