#pragma once

#include "base/result.h"

namespace uhca::model {

// Installs the shim's MemoryHooks and fork's handlers, at the first call.
Result<> watch_program();

}  // namespace uhca::model
