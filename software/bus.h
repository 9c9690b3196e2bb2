// This is all that the provider sees of the model. model/backend/program.cpp implements it, or
// absent.cpp in a build without the model. The shim reaches the model through base/memory_hooks.h.
#pragma once

#include <memory>

#include "hw/bus.h"
#include "hw/inspector.h"

namespace uhca::software {

// Opens this process's bus to a software card, from a grant of kind BusKind::kModel.
Result<std::unique_ptr<hw::Bus>> open_bus(hw::BusGrant grant);

// Begins --strict for a context. It fails if the bus is a real card's.
Result<std::unique_ptr<hw::Inspector>> open_inspector(hw::Bus& bus, hw::InspectedDriver& driver,
                                                      u64 seed);

}  // namespace uhca::software
