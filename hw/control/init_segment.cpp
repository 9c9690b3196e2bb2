#include "hw/control/init_segment.h"

#include <thread>

namespace uhca::hw {
namespace {

constexpr u64 kHealthBufferOffset = InitialSeg::HealthBuffer::kBit / 8;

u32 health_syndrome(Bus& bus) {
  return read_register<HealthBuffer::Synd>(bus, kHealthBufferOffset);
}

const char* syndrome_text(u32 syndrome) {
  switch (syndrome) {
    case 0x0:
      return "none";
    case 0x1:
      return "an error in firmware";
    case 0x7:
      return "a core does not answer";
    case 0x8:
    case 0xb:
    case 0xf:
      return "an error in hardware";
    case 0x9:
      return "a bad checksum";
    case 0xa:
      return "firmware cannot reach its pages";
    case 0xc:
      return "an event queue has overrun";
    case 0xd:
    case 0xe:
      return "a bad event queue";
    case 0x10:
      return "too hot";
    default:
      return "unknown";
  }
}

std::string health_report(Bus& bus) {
  const u32 syndrome = health_syndrome(bus);
  return fmt::format("syndrome {:#x} ({}), extended {:#x}, core {}, assertion at {:#x} from {:#x}",
                     syndrome, syndrome_text(syndrome),
                     read_register<HealthBuffer::ExtSynd>(bus, kHealthBufferOffset),
                     read_register<HealthBuffer::IriscIndex>(bus, kHealthBufferOffset),
                     read_register<HealthBuffer::AssertExistptr>(bus, kHealthBufferOffset),
                     read_register<HealthBuffer::AssertCallra>(bus, kHealthBufferOffset));
}

}  // namespace

// A read that no device answers gives all ones.
Result<> check_presence(Bus& bus) {
  if (read_register<HealthBuffer::FwVersion>(bus, kHealthBufferOffset) != ~u32{0}) return {};
  return fail(ENODEV, "the card does not answer on the PCI bus: it has failed or been removed");
}

bool asks_for_reset(Bus& bus) {
  return read_register<HealthBuffer::Rfr>(bus, kHealthBufferOffset) != 0 &&
         health_syndrome(bus) != 0;
}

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
  const InterfaceMode mode = interface_mode(bus);
  if (mode == InterfaceMode::kDisabled) return fail(EIO, "firmware has disabled the function");
  if (mode == InterfaceMode::kResetting) return fail(EIO, "another function is resetting the card");
  if (asks_for_reset(bus))
    return fail(EIO, "firmware reports a fatal error: {}", health_report(bus));
  return {};
}

std::optional<std::string> HealthWatch::look(Bus& bus) {
  constexpr u32 kMostMisses = 6;
  misses_ = has_beaten(bus) ? 0 : misses_ + 1;
  const u32 syndrome = health_syndrome(bus);
  const bool is_new = std::exchange(last_syndrome_, syndrome) != syndrome && syndrome != 0;
  if (misses_ == kMostMisses) return "firmware's heartbeat has stopped: " + health_report(bus);
  if (is_new) return "firmware reports " + health_report(bus);
  return std::nullopt;
}

bool HealthWatch::has_beaten(Bus& bus) {
  const u32 count = bus.read32(kHealthCounterOffset);
  return std::exchange(last_count_, count) != count;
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
