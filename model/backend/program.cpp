// The provider links this half of the model's back end, so it runs in every program.
#include "model/card/program_bus.h"
#include "software/bus.h"

namespace uhca::software {

Result<std::unique_ptr<hw::Bus>> open_bus(hw::BusGrant grant) {
  return model::open_bus(std::move(grant));
}

Result<std::unique_ptr<hw::Inspector>> open_inspector(hw::Bus& bus, hw::InspectedDriver& driver,
                                                      u64 seed) {
  return model::open_inspector(bus, driver, seed);
}

}  // namespace uhca::software
