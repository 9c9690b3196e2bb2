// Taking a function back to where bring-up starts, from whatever state it is in.
#pragma once

#include "base/event_loop.h"
#include "hw/bus.h"

namespace uhca::hw {

// Turns DMA off, and leaves it so even if the rest fails. Firmware that asks for a reset is
// restarted, which also stops the card's other functions. Otherwise only this function is reset.
Result<> reset_device(OwnerBus& bus, Duration timeout);

}  // namespace uhca::hw
