#include "model/network/agents/baseboard_commands.h"

#include "model/network/agents/vpd.h"

namespace uhca::model {
namespace {

using ib::CommandStatus;

CommandOutcome access_vpd(const Unit& unit, bool write, ConstBytes parameters, bool by_send) {
  using Access = ib::VpdAccess;
  constexpr size_t kRoom =
      (ib::BaseboardMad::Data::kWidth - ib::BaseboardCommand::Parameters::kBit) / 8 -
      Access::kBytes;
  if (parameters.size() < Access::kBytes) return {CommandStatus::kBadParameter};
  const u8 device = Access::Device::get(parameters);
  const size_t offset = Access::Offset::get(parameters);
  const size_t count = Access::ByteCount::get(parameters);
  const ConstBytes data = parameters.subspan(Access::kBytes);
  const size_t most_by_send = write ? Access::kLongestWrite : Access::kLongestRead;
  if (count > (by_send ? most_by_send : kRoom) || (write && count > data.size()))
    return {CommandStatus::kBadByteCount};
  if (write) return {write_vpd(unit, device, offset, data.first(count))};
  CommandOutcome outcome{.results = std::vector<u8>(count)};
  outcome.status = read_vpd(unit, device, offset, outcome.results);
  return outcome;
}

bool append_module(const Unit& unit, ib::ModuleKind kind, size_t index, std::vector<u8>& to) {
  std::array<u8, ib::ModuleRecord::kBytes> record{};
  if (!unit.describe_module(kind, index, record)) return false;
  to.insert(to.end(), record.begin(), record.end());
  return true;
}

CommandOutcome read_module(const Unit& unit, ConstBytes address) {
  if (address.size() != 1) return {CommandStatus::kBadParameter};
  CommandOutcome outcome;
  if (!append_module(unit, static_cast<ib::ModuleKind>(ib::ModuleRecord::Kind::get(address)),
                     ib::ModuleRecord::Index::get(address), outcome.results)) {
    outcome.status = CommandStatus::kNobodyAtAddress;
  }
  return outcome;
}

CommandOutcome list_modules(const Unit& unit, ConstBytes parameters) {
  using enum ib::ModuleKind;
  if (parameters.size() < ib::ListModules::kBytes) return {CommandStatus::kBadParameter};
  if (ib::ListModules::VendorId::get(parameters) != ib::kOurVendorId)
    return {CommandStatus::kUnsupported};
  CommandOutcome outcome{.results = copy_of(parameters.first(ib::ListModules::kBytes))};
  for (const ib::ModuleKind kind : {kSensor, kFan, kSupply, kLed}) {
    for (size_t index = 0; append_module(unit, kind, index, outcome.results);) ++index;
  }
  return outcome;
}

// The modules forget what managers have told them.
void reset_bus(Baseboard& board) {
  board.light(false);
  board.memory.thresholds = kUntouchedBaseboard.memory.thresholds;
  board.memory.highest = kUntouchedBaseboard.memory.highest;
}

}  // namespace

bool only_reads(ib::BaseboardAttribute command) {
  using enum ib::BaseboardAttribute;
  return command == kReadVpd || command == kGetModulePower || command == kGetUnitPower ||
         command == kGetModuleStatus || command == kToBus || command == kOem;
}

CommandOutcome run_baseboard_command(const Unit& unit, ib::BaseboardAttribute command,
                                     ConstBytes parameters, bool by_send) {
  using enum ib::BaseboardAttribute;
  const auto is_one_byte_up_to = [&](u8 most) {
    return parameters.size() == 1 && parameters[0] <= most;
  };
  switch (command) {
    case kReadVpd:
    case kWriteVpd:
      return access_vpd(unit, command == kWriteVpd, parameters, by_send);
    case kResetBus:
      reset_bus(unit.edit());
      return {};
    // A node is one module, so the module's power is the unit's.
    case kSetModulePower:
    case kSetUnitPower:
      if (!is_one_byte_up_to(raw(ib::PowerControl::kCycle))) return {CommandStatus::kBadParameter};
      return {.power = ib::PowerControl{parameters[0]}};
    case kGetModulePower:
    case kGetUnitPower:
      return {.results = {raw(unit.is_powered() ? ib::PowerControl::kOn : ib::PowerControl::kOff)}};
    case kSetAttention:
      if (!is_one_byte_up_to(1)) return {CommandStatus::kBadParameter};
      unit.edit().light(parameters[0] != 0);
      return {};
    case kGetModuleStatus: {
      CommandOutcome outcome{.results = std::vector<u8>(ib::ModuleStatus::kBytes)};
      unit.describe_status(outcome.results);
      return outcome;
    }
    case kToBus:
      return read_module(unit, parameters);
    case kOem:
      return list_modules(unit, parameters);
    default:
      return {CommandStatus::kUnsupported};
  }
}

}  // namespace uhca::model
