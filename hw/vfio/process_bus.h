// One process's use of a VFIO device: its window of IOVAs, and the BAR pages that it has mapped.
#pragma once

#include "hw/bus.h"

namespace uhca::hw {

// The parameters of a BusGrant, whose descriptors are the container's and the device's.
struct VfioGrant {
  u64 window_start = 0;
  u64 window_size = 0;
  u64 bar_offset = 0;  // in the device's descriptor
  u64 bar_size = 0;
};

// Removes every mapping in a range, whichever process made it.
void unmap_iovas(int container, u64 start, u64 size);

}  // namespace uhca::hw
