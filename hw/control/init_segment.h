// The registers at the start of BAR 0: firmware's revision, readiness and health.
#pragma once

#include <optional>

#include "base/event_loop.h"
#include "hw/bus.h"
#include "hw/layout/interface.h"

namespace uhca::hw {

// `base` is the byte offset of the structure that the field belongs to.
template <class F>
u32 read_register(Bus& bus, u64 base = 0) {
  return bus.read32(base + kRegisterOf<F>) >> (32 - F::kBit % 32 - F::kWidth) & F::kMax;
}

Result<> wait_for_firmware(OwnerBus& bus, Duration timeout);

inline InterfaceMode interface_mode(Bus& bus) {
  return static_cast<InterfaceMode>(read_register<InterfaceModeField>(bus));
}

// Fails if the card has left the bus.
Result<> check_presence(Bus& bus);
bool asks_for_reset(Bus& bus);

// Fails if the card has left the bus, or firmware says that it cannot go on.
Result<> check_health(Bus& bus);

// Watches for the troubles that a card outlives: a syndrome, and a heartbeat that has stopped.
class HealthWatch {
 public:
  // Call this at each interval. It returns each trouble once, when it begins.
  std::optional<std::string> look(Bus& bus);
  // Whether the heartbeat has moved since either of these was last called.
  bool has_beaten(Bus& bus);

 private:
  u32 last_count_ = 0;
  u64 misses_ = 0;
  u32 last_syndrome_ = 0;
};

// Paces a loop that polls the device: it spins at first, since most commands take microseconds.
class Patience {
 public:
  Patience(OwnerBus& bus, Duration timeout) : bus_(bus), timeout_(timeout) {}

  bool wait();  // false once the time is up
  bool long_wait() const { return Clock::now() - start_ > 1ms; }

 private:
  OwnerBus& bus_;
  Duration timeout_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace uhca::hw
