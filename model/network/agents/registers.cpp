#include "model/network/agents/registers.h"

#include <algorithm>
#include <cmath>

namespace uhca::model {
namespace {

struct RegisterCall {
  const Unit& unit;
  bool write;
  ConstBytes in;
  Bytes out;  // It starts as zeros.
};

// Each of these functions says whether the request's fields were valid.

bool serve_mtmp(const RegisterCall& call) {
  using ib::Mtmp;
  const u32 sensor = Mtmp::Sensor::get(call.in);
  if (sensor >= kSensorKinds.size()) return false;
  if (call.write) {
    // A threshold of zero is left alone, for a writer that only resets the highest reading.
    const auto wanted = static_cast<ib::Temperature>(Mtmp::HighThreshold::get(call.in));
    if (wanted < 0 || wanted > kSensorKinds[sensor].critical) return false;
    BaseboardMemory& memory = call.unit.edit().memory;
    if (wanted != 0) memory.thresholds[sensor] = wanted;
    if (Mtmp::ResetHighest::get(call.in) != 0) memory.highest[sensor] = INT16_MIN;
  }
  const Baseboard& board = call.unit.board();
  Mtmp::Sensor::set(call.out, sensor);
  Mtmp::Now::set(call.out, board.temperatures[sensor]);
  Mtmp::KeepsHighest::set(call.out, true);
  Mtmp::Highest::set(call.out, std::max(board.memory.highest[sensor], board.temperatures[sensor]));
  // An alarm ends at the temperature at which it began.
  Mtmp::HighThreshold::set(call.out, board.memory.thresholds[sensor]);
  Mtmp::LowThreshold::set(call.out, board.memory.thresholds[sensor]);
  Mtmp::Name::set(call.out, kSensorKinds[sensor].name);
  return true;
}

bool serve_mtcap(const RegisterCall& call) {
  ib::Mtcap::SensorCount::set(call.out, kSensorKinds.size());
  ib::Mtcap::ChipSensorCount::set(call.out, 1);
  ib::Mtcap::Sensors::set(call.out, (1U << kSensorKinds.size()) - 1);
  return true;
}

bool serve_mtwe(const RegisterCall& call) {
  ib::Mtwe::HotSensors::set(call.out, call.unit.board().alarms().sensors);
  return true;
}

bool serve_mfcr(const RegisterCall& call) {
  ib::Mfcr::Fans::set(call.out, (1U << call.unit.fan_count()) - 1);
  return true;
}

bool serve_mfsm(const RegisterCall& call) {
  const u32 fan = ib::Mfsm::Fan::get(call.in);
  if (fan >= call.unit.fan_count()) return false;
  ib::Mfsm::Fan::set(call.out, fan);
  ib::Mfsm::Rpm::set(call.out, call.unit.board().fans[fan]);
  return true;
}

bool serve_mfsl(const RegisterCall& call) {
  const u32 fan = ib::Mfsl::Fan::get(call.in);
  ib::Mfsl::Fan::set(call.out, fan);
  ib::Mfsl::LeastRpm::set(call.out, kLeastRpm);
  ib::Mfsl::MostRpm::set(call.out, kMostRpm);
  return fan < call.unit.fan_count();
}

bool serve_fore(const RegisterCall& call) {
  ib::Fore::SlowFans::set(call.out, call.unit.board().alarms().fans);
  return true;
}

bool serve_msps(const RegisterCall& call) {
  using ib::Msps;
  for (size_t index = 0; index < kSupplies; ++index) {
    const ib::ModuleState state = call.unit.board().supplies[index];
    if (state == ib::ModuleState::kAbsent) continue;
    const Bytes out = call.out.subspan(index * Msps::kSupplyBytes, Msps::kSupplyBytes);
    Msps::Presence::set(out, Msps::kPresent);
    Msps::SerialNumber::set(out, fmt::format("{}-{}", call.unit.serial_number().substr(6), index));
    Msps::PartNumber::set(out, std::string_view("UHCA-PSU"));
    if (state != ib::ModuleState::kOk) continue;
    Msps::Output::set(out, Msps::kOutputGood);
    Msps::Fan::set(out, Msps::kFanGood);
    Msps::HasWatts::set(out, true);
    Msps::Watts::set(out, call.unit.watts(index));
  }
  return true;
}

bool serve_mgir(const RegisterCall& call) {
  describe_general_info(call.unit, call.out);
  return true;
}

bool serve_msgi(const RegisterCall& call) {
  ib::Msgi::SerialNumber::set(call.out, call.unit.serial_number());
  ib::Msgi::PartNumber::set(call.out, call.unit.part_number());
  ib::Msgi::Revision::set(call.out, std::string_view("A0"));
  ib::Msgi::ProductName::set(call.out, std::string_view("uhca software model"));
  return true;
}

bool serve_mlcr(const RegisterCall& call) {
  using ib::Mlcr;
  const u32 seconds = Mlcr::Duration::get(call.in);
  if (call.write) {
    Baseboard& board = call.unit.edit();
    board.light(seconds != 0);
    if (seconds != 0 && seconds != Mlcr::kForever)
      board.memory.led_until = Clock::now() + std::chrono::seconds(seconds);
    Mlcr::Duration::set(call.out, seconds);
  }
  const auto left =
      std::chrono::duration<double>(call.unit.board().memory.led_until - Clock::now()).count();
  Mlcr::Remaining::set(call.out, std::clamp<double>(std::ceil(left), 0, Mlcr::kForever));
  return true;
}

struct ServedRegister {
  u16 id;
  bool (*serve)(const RegisterCall&);
  bool writable = false;
};

constexpr ServedRegister kServedRegisters[] = {
    {ib::Mfcr::kId, serve_mfcr},       {ib::Mfsm::kId, serve_mfsm},
    {ib::Mfsl::kId, serve_mfsl},       {ib::Fore::kId, serve_fore},
    {ib::Mtcap::kId, serve_mtcap},     {ib::Mtmp::kId, serve_mtmp, true},
    {ib::Mtwe::kId, serve_mtwe},       {ib::Msps::kId, serve_msps},
    {ib::Mgir::kId, serve_mgir},       {ib::Msgi::kId, serve_msgi},
    {ib::Mlcr::kId, serve_mlcr, true},
};

}  // namespace

void describe_general_info(const Unit& unit, Bytes out) {
  using Info = ib::GeneralInfo;
  const Chip chip = unit.chip();
  const auto [major, minor, patch] = chip.firmware;
  Info::HardwareRevision::set(out, 0xa0);
  Info::DeviceId::set(out, chip.device_id);
  Info::PortCount::set(out, unit.plan().port_count());
  Info::ChipId::set(out, chip.chip_id);
  Info::Uptime::set(out, unit.uptime_seconds());
  Info::Psid::set(out, kBoardId);
  // That old chip has only the short fields, and something else where later ones have the long.
  if (chip.device_id == kInfiniScale3) {
    Info::ShortMajor::set(out, major);
    Info::ShortMinor::set(out, minor);
    Info::ShortPatch::set(out, patch);
  } else {
    Info::Major::set(out, major);
    Info::Minor::set(out, minor);
    Info::Patch::set(out, patch);
  }
}

ib::RegisterStatus access_baseboard_register(const Unit& unit, u16 id, bool write, Bytes contents) {
  using enum ib::RegisterStatus;
  const auto* const found = std::ranges::find(kServedRegisters, id, &ServedRegister::id);
  if (found == std::end(kServedRegisters)) return kNoSuchRegister;
  if (write && !found->writable) return kBadMethod;
  std::array<u8, ib::Mgir::kBytes> value{};  // No register is longer.
  if (!found->serve({unit, write, contents, value})) return kBadParameter;
  std::ranges::fill(contents, 0);
  std::copy_n(value.begin(), std::min(value.size(), contents.size()), contents.begin());
  return kOk;
}

}  // namespace uhca::model
