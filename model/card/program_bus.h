#pragma once

#include <memory>

#include "hw/bus.h"
#include "hw/inspector.h"

namespace uhca::model {

// Opens this process's bus to a software adapter. Its UARs take send and CQ doorbells.
Result<std::unique_ptr<hw::Bus>> open_bus(hw::BusGrant grant);

Result<std::unique_ptr<hw::Inspector>> open_inspector(hw::Bus& bus, hw::InspectedDriver& driver,
                                                      u64 seed);

}  // namespace uhca::model
