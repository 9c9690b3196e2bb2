#include "hw/control/timeouts.h"

#include "hw/register.h"

namespace uhca::hw {
namespace {

bool states_timeouts(Bus& bus) { return bus.read32(kQueueTimeoutOffset) != 0; }

void adopt_timeout(Duration& ours, ConstBytes stated) {
  constexpr std::array<Duration, 4> kUnits{1ms, 1s, 1min, 1h};
  if (const u32 count = DefaultTimeout::ToValue::get(stated); count != 0) {
    ours = count * kUnits[DefaultTimeout::ToMultiplier::get(stated) % kUnits.size()];
  }
}

}  // namespace

void adopt_command_timeouts(Bus& bus, DeviceOptions& options) {
  if (!states_timeouts(bus)) return;
  adopt_timeout(options.queue_timeout, bytes_of(be32{bus.read32(kQueueTimeoutOffset)}));
  adopt_timeout(options.command_timeout, bytes_of(be32{bus.read32(kCommandTimeoutOffset)}));
}

Result<> adopt_other_timeouts(Bus& bus, CommandChannel& commands, DeviceOptions& options) {
  if (!states_timeouts(bus)) return {};
  std::array<u8, DtorReg::kBytes> stated{};
  TRY(access_register(commands, RegisterAccess::kRead, RegisterId::kDtor, stated));
  adopt_timeout(options.reset_timeout, DtorReg::PcieToggleTo::of(stated));
  adopt_timeout(options.reclaim_timeout, DtorReg::ReclaimPagesTo::of(stated));
  return {};
}

}  // namespace uhca::hw
