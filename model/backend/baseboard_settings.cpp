#include "model/backend/baseboard_settings.h"

#include <cmath>

#include "base/text.h"
#include "model/network/agents/unit.h"
#include "model/network/topology/scanner.h"

namespace uhca::model {
namespace {

constexpr double kColdestCelsius = -55;
constexpr double kHottestCelsius = 255;
constexpr std::array<std::string_view, 3> kSupplyStates{"ok", "failed", "absent"};  // ModuleState

Failure refuse_value(std::string_view name, std::string_view value, std::string_view wanted) {
  return fail(EINVAL, "{}={}: give {}", name, printable(std::string(value)), wanted);
}

Result<BaseboardChange> read_temperature(size_t sensor, std::string_view value) {
  const double celsius = parse_number<double>(value).value_or(NAN);
  if (celsius >= kColdestCelsius && celsius <= kHottestCelsius) {
    const auto temperature = static_cast<ib::Temperature>(std::lround(celsius * ib::degrees(1)));
    return [=](Baseboard& board) { board.set_temperature(sensor, temperature); };
  }
  return refuse_value(
      kSensorKinds[sensor].setting, value,
      fmt::format("degrees Celsius from {} to {}", kColdestCelsius, kHottestCelsius));
}

Result<BaseboardChange> read_fan(size_t fan, std::string_view name, std::string_view value) {
  std::optional<u16> rpm = parse_number<u16>(value);
  if (same_word(value, "ok")) rpm = kUsualRpm;
  if (same_word(value, "failed")) rpm = 0;
  if (rpm && *rpm <= kMostRpm) return [=](Baseboard& board) { board.fans[fan] = *rpm; };
  return refuse_value(name, value, fmt::format("ok, failed, or rpm from 0 to {}", kMostRpm));
}

Result<BaseboardChange> read_supply(size_t supply, std::string_view name, std::string_view value) {
  for (size_t state = 0; state < kSupplyStates.size(); ++state) {
    if (!same_word(value, kSupplyStates[state])) continue;
    return [=](Baseboard& board) { board.supplies[supply] = static_cast<ib::ModuleState>(state); };
  }
  return refuse_value(name, value, "ok, failed or absent");
}

}  // namespace

Result<BaseboardChange> read_baseboard_setting(NodeKind kind, std::string_view name,
                                               std::string_view value) {
  for (size_t i = 0; i < kSensorKinds.size(); ++i) {
    if (same_word(name, kSensorKinds[i].setting)) return read_temperature(i, value);
  }
  for (size_t i = 0; i < Unit::fans_of(kind); ++i) {
    if (same_word(name, fmt::format("fan{}", i))) return read_fan(i, name, value);
  }
  for (size_t i = 0; i < kSupplies; ++i) {
    if (same_word(name, fmt::format("psu{}", i))) return read_supply(i, name, value);
  }
  if (!same_word(name, "led")) return BaseboardChange{};
  const bool on = same_word(value, "on");
  if (!on && !same_word(value, "off")) return refuse_value(name, value, "on or off");
  return [on](Baseboard& board) { board.light(on); };
}

std::string list_baseboard_settings(NodeKind kind) {
  return fmt::format("temperature, ambient, fan0 to fan{}, psu0, psu1, led",
                     Unit::fans_of(kind) - 1);
}

std::vector<status::Alarm> describe_alarms(const Baseboard& board) {
  std::vector<status::Alarm> found;
  const Alarms alarms = board.alarms();
  for (size_t i = 0; alarms.sensors >> i != 0; ++i) {
    if ((alarms.sensors >> i & 1) == 0) continue;
    found.push_back({"hot", std::string(kSensorKinds[i].setting),
                     fmt::format("is {} C, above {} C", ib::in_celsius(board.temperatures[i]),
                                 ib::in_celsius(board.memory.thresholds[i]))});
  }
  for (size_t i = 0; alarms.fans >> i != 0; ++i) {
    if ((alarms.fans >> i & 1) == 0) continue;
    found.push_back({"fan", fmt::format("fan{}", i),
                     board.fans[i] == 0
                         ? "has stopped"
                         : fmt::format("turns at {} rpm, below {}", board.fans[i], kLeastRpm)});
  }
  for (size_t i = 0; i < kSupplies; ++i) {
    if (board.supplies[i] == ib::ModuleState::kOk) continue;
    found.push_back({"power_supply", fmt::format("psu{}", i),
                     board.supplies[i] == ib::ModuleState::kAbsent ? "is absent" : "has failed"});
  }
  return found;
}

std::string explain_outage(const Baseboard& board) {
  for (size_t i = 0; i < kSensorKinds.size(); ++i) {
    if (!board.is_critical(i)) continue;
    const SensorKind& sensor = kSensorKinds[i];
    return fmt::format("its {} is {} C, above the {} C at which it shuts down: first set {}={}",
                       sensor.setting, ib::in_celsius(board.temperatures[i]),
                       ib::in_celsius(sensor.critical), sensor.setting,
                       ib::in_celsius(sensor.usual));
  }
  return board.outage() ? "neither of its power supplies works: first set psu0=ok" : "";
}

}  // namespace uhca::model
