#pragma once

#include "base/types.h"

namespace uhca::model {

// The parameters of a model's BusGrant. Its descriptors are the arena and the daemon's eventfd.
struct GrantParameters {
  u64 state_bytes = 0;  // sizeof(AdapterState): daemon and provider must be of one build
  u32 adapter = 0;
  u32 window = 0;
  u64 reachable = 0;  // The daemon can copy to and from the process's own memory.
};

}  // namespace uhca::model
