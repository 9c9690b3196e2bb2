// The driver's own performance agent. A virtual function cannot pass such MADs to firmware, but it
// can read its counters by commands.
#pragma once

#include "hw/control/device.h"

namespace uhca::mad {

// Says whether `mad` is a Get that answer_from_counters() can serve on this device.
bool asks_for_counters(const hw::DeviceInfo& info, ConstBytes mad);

// Turns that Get into its response.
Result<> answer_from_counters(hw::Device& device, u8 port, Bytes mad);

}  // namespace uhca::mad
