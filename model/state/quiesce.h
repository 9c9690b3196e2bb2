#pragma once

#include "model/state/arena.h"

namespace uhca::model {

// Empties all caches, withdraws the permit of every other thread that is in the engine, and returns
// once none of them can store under it: each has either noticed, or is not running. It waits for a
// running thread to finish one copy, and never for a stopped or dead one. True if it met such a
// thread, whose claims are then free for the taking.
bool quiesce(FabricState& fabric);

}  // namespace uhca::model
