#pragma once

#include "model/shared/objects.h"

namespace uhca::model {

// The parameters of a model's BusGrant. Its descriptors are the arena and the daemon's eventfd.
struct GrantParameters {
  u64 layout = 0;  // The daemon and the provider must have the same kArenaLayout.
  u32 adapter = 0;
  u32 window = 0;
  u64 reachable = 0;  // The daemon can copy to and from the process's own memory.
};

}  // namespace uhca::model
