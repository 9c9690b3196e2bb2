// One direction of a degraded cable: decides, from a seed, what becomes of each packet.
#pragma once

#include <optional>

#include "base/event_loop.h"
#include "model/network/links/fault.h"

namespace uhca::model {

class Impairment {
 public:
  struct Fate {
    bool lost = false;
    bool duplicated = false;
    std::optional<u64> flipped_bit;  // The cable takes it modulo the frame's length.
    std::optional<Clock::time_point> held_until;
  };

  // `stream` gives each port its own sequence from the one seed.
  void set(const std::optional<CableFault>& fault, u64 stream);
  const std::optional<CableFault>& fault() const { return fault_; }

  Fate next();

  size_t held = 0;  // This many delayed packets are still on the cable.

 private:
  u64 random();
  bool chance(double probability);

  std::optional<CableFault> fault_;
  u64 state_ = 0;
  Clock::time_point last_release_;  // The last packet that keeps its order is due then.
};

}  // namespace uhca::model
