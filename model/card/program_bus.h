#pragma once

#include <memory>

#include "hw/bus.h"

namespace uhca::model {

// Opens this process's bus to a software adapter. Its UARs take send and CQ doorbells.
Result<std::unique_ptr<hw::Bus>> open_bus(hw::BusGrant grant);

}  // namespace uhca::model
