#include "hw/control/init_segment.h"

#include <thread>

namespace uhca::hw {
namespace {

constexpr u64 kHealthBufferOffset = InitialSeg::HealthBuffer::kBit / 8;

// A read that no device answers gives all ones.
Result<> check_presence(Bus& bus) {
  if (read_register<HealthBuffer::FwVersion>(bus, kHealthBufferOffset) != ~u32{0}) return {};
  return fail(ENODEV, "the card does not answer on the PCI bus: it has failed or been removed");
}

std::string health_report(Bus& bus) {
  return fmt::format("syndrome {:#x}, extended {:#x}, core {}, assertion at {:#x} from {:#x}",
                     read_register<HealthBuffer::Synd>(bus, kHealthBufferOffset),
                     read_register<HealthBuffer::ExtSynd>(bus, kHealthBufferOffset),
                     read_register<HealthBuffer::IriscIndex>(bus, kHealthBufferOffset),
                     read_register<HealthBuffer::AssertExistptr>(bus, kHealthBufferOffset),
                     read_register<HealthBuffer::AssertCallra>(bus, kHealthBufferOffset));
}

}  // namespace

Result<> wait_for_firmware(OwnerBus& bus, Duration timeout) {
  Patience patience(bus, timeout);
  while (read_register<InitialSeg::Initializing>(bus) != 0) {
    TRY(check_presence(bus));
    if (!patience.wait()) {
      return fail(ETIMEDOUT, "firmware is still initializing after {} ms", timeout / 1ms);
    }
  }
  return {};
}

Result<> check_health(Bus& bus) {
  TRY(check_presence(bus));
  if (const u32 mode = read_register<InitialSeg::NicInterface>(bus); mode != 0) {
    return fail(EIO, "firmware has disabled the function (interface mode {})", mode);
  }
  // A syndrome alone may be a warning, such as for heat.
  if (read_register<HealthBuffer::Rfr>(bus, kHealthBufferOffset) != 0 &&
      read_register<HealthBuffer::Synd>(bus, kHealthBufferOffset) != 0) {
    return fail(EIO, "firmware reports a fatal error: {}", health_report(bus));
  }
  return {};
}

Result<> Heartbeat::check(Bus& bus) {
  constexpr u32 kMostMisses = 6;
  TRY(check_health(bus));
  const u32 count = bus.read32(kHealthCounterOffset);
  misses_ = count == last_count_ ? misses_ + 1 : 0;
  last_count_ = count;
  if (misses_ >= kMostMisses) return fail(EIO, "firmware has stopped: {}", health_report(bus));
  return {};
}

bool Patience::wait() {
  // The device gets one more turn after the deadline, in case this process was the one that
  // stalled.
  const bool in_time = Clock::now() - start_ < timeout_;
  if (in_time && long_wait()) std::this_thread::sleep_for(100us);
  bus_.idle();
  return in_time;
}

}  // namespace uhca::hw
