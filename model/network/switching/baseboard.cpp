#include "model/network/switching/baseboard.h"

#include <algorithm>

namespace uhca::model {

const Baseboard kUntouchedBaseboard;

Alarms Baseboard::alarms() const {
  Alarms found;
  for (size_t i = 0; i < temperatures.size(); ++i) {
    if (is_hot(i) || is_critical(i)) found.sensors |= 1U << i;
  }
  for (size_t i = 0; i < fans.size(); ++i) {
    if (fans[i] < kLeastRpm) found.fans |= 1U << i;
  }
  for (size_t i = 0; i < supplies.size(); ++i) {
    if (supplies[i] != ib::ModuleState::kOk) found.supplies |= 1U << i;
  }
  return found;
}

std::optional<Outage> Baseboard::outage() const {
  for (size_t i = 0; i < temperatures.size(); ++i) {
    if (is_critical(i)) return Outage::kHeat;
  }
  if (std::ranges::count(supplies, ib::ModuleState::kOk) == 0) return Outage::kSupplies;
  return std::nullopt;
}

void Baseboard::set_temperature(size_t sensor, ib::Temperature temperature) {
  memory.highest[sensor] =
      std::max(memory.highest[sensor], std::exchange(temperatures[sensor], temperature));
}

}  // namespace uhca::model
