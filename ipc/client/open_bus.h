#pragma once

#include <memory>

#include "hw/bus.h"

namespace uhca::ipc {

// Opens this process's bus to a card or to the model, whichever the grant is for.
Result<std::unique_ptr<hw::Bus>> open_bus(hw::BusGrant grant);

}  // namespace uhca::ipc
