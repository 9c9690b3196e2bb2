// Newer firmware states how long its work may take.
#pragma once

#include "hw/bus.h"
#include "hw/command_channel.h"
#include "hw/control/options.h"

namespace uhca::hw {

// The first takes those that the init segment has, and the second the rest, from a register.
void adopt_command_timeouts(Bus& bus, DeviceOptions& options);
Result<> adopt_other_timeouts(Bus& bus, CommandChannel& commands, DeviceOptions& options);

}  // namespace uhca::hw
