#include "model/network/agents/unit.h"

#include <algorithm>

namespace uhca::model {
namespace {

constexpr Chip kConnectX5Chip{0x1017, 0x20d, kConnectX5Firmware, 0, 0xe74e0};
constexpr Chip kSwitchIb2Chip{0xcf08, 0x24b, {15, 2008, 3328}, 0x80000, 0xa24f8};
// A device that is not here plays one of those two.
constexpr std::array kOtherChips{
    Chip{0x101b, 0x20f, kConnectX5Firmware, 0, 0xe74e0},       // ConnectX-6
    Chip{0x1021, 0x218, kConnectX5Firmware, 0, 0xe5660},       // ConnectX-7
    Chip{0xcb20, 0x247, {11, 2008, 3328}, 0x80000, 0xa24f8},   // Switch-IB
    Chip{0xd2f0, 0x24d, {27, 2010, 5042}, 0x100000, 0xa68f8},  // Quantum
    Chip{0xd2f2, 0x257, {31, 2010, 5042}, 0x100000, 0xa52f8},  // Quantum-2
    Chip{kInfiniScale3, 0x24b, {1, 0, 5}, 0x80000, 0xa24f8},
};

}  // namespace

Chip Unit::chip() const {
  const u16 device = plan().device_id;
  const auto* const known = std::ranges::find(kOtherChips, device, &Chip::device_id);
  Chip chip = plan().kind == NodeKind::kHost ? kConnectX5Chip : kSwitchIb2Chip;
  if (known != kOtherChips.end()) chip = *known;
  if (device != 0) chip.device_id = device;
  chip.firmware = board().firmware.value_or(chip.firmware);
  return chip;
}

u32 Unit::uptime_seconds() const {
  return (Clock::now() - board().powered_at.value_or(subnet_.start_time())) / 1s;
}

std::string Unit::serial_number() const { return fmt::format("{:016X}", raw(plan().guid)); }

std::string_view Unit::part_number() const {
  if (plan().kind == NodeKind::kHost) return "UHCA-HOST";
  return plan().kind == NodeKind::kSwitch ? "UHCA-SWITCH" : "UHCA-ROUTER";
}

// The supplies that work share the load.
u16 Unit::watts(size_t supply) const {
  constexpr u16 kLoad = 200;
  if (board().supplies[supply] != ib::ModuleState::kOk) return 0;
  return kLoad / std::ranges::count(board().supplies, ib::ModuleState::kOk);
}

bool Unit::describe_module(ib::ModuleKind kind, size_t index, Bytes record) const {
  using enum ib::ModuleKind;
  using Record = ib::ModuleRecord;
  const Alarms alarms = board().alarms();
  if (kind == kSensor && index < kSensorKinds.size()) {
    Record::State::set(record, alarms.sensors >> index & 1);
    Record::Value::set(record, board().temperatures[index]);
    Record::Limit::set(record, board().memory.thresholds[index]);
  } else if (kind == kFan && index < fan_count()) {
    Record::State::set(record, alarms.fans >> index & 1);
    Record::Value::set(record, board().fans[index]);
    Record::Limit::set(record, kLeastRpm);
  } else if (kind == kSupply && index < kSupplies) {
    Record::State::set(record, board().supplies[index]);
    Record::Value::set(record, watts(index));
  } else if (kind == kLed && index == 0) {
    Record::Value::set(record, board().is_lit());
  } else {
    return false;
  }
  Record::Kind::set(record, kind);
  Record::Index::set(record, index);
  return true;
}

void Unit::describe_status(Bytes module_status) const {
  const Alarms alarms = board().alarms();
  ib::ModuleStatus::ShuttingDown::set(module_status, board().outage().has_value());
  ib::ModuleStatus::Led::set(module_status, board().is_lit());
  ib::ModuleStatus::HotSensors::set(module_status, alarms.sensors);
  ib::ModuleStatus::FailedFans::set(module_status, alarms.fans);
  ib::ModuleStatus::FailedSupplies::set(module_status, alarms.supplies);
}

}  // namespace uhca::model
