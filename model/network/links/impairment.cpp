#include "model/network/links/impairment.h"

#include <algorithm>

namespace uhca::model {
namespace {

// This lets the next packets of a burst overtake, and is far below any ACK timeout in use.
constexpr std::chrono::microseconds kReorderDelay{50};

}  // namespace

std::string to_string(const CableFault& fault) {
  std::string text;
  const auto add = [&text](const char* name, double amount, const char* unit) {
    if (amount > 0) text += fmt::format("{} {:g}{}, ", name, amount, unit);
  };
  add("drop", fault.drop * 100, "%");
  add("corrupt", fault.corrupt * 100, "%");
  add("duplicate", fault.duplicate * 100, "%");
  add("reorder", fault.reorder * 100, "%");
  add("delay", std::chrono::duration<double, std::milli>(fault.delay).count(), " ms");
  return fmt::format("{}seed {}", text, fault.seed);
}

void Impairment::set(const std::optional<CableFault>& fault, u64 stream) {
  fault_ = fault;
  if (!fault) return;
  state_ = fault->seed;
  state_ = random() ^ stream;
}

// This is SplitMix64. With a standard distribution, a seed's effect would vary with the library.
u64 Impairment::random() {
  u64 mixed = state_ += 0x9e37'79b9'7f4a'7c15;
  mixed = (mixed ^ mixed >> 30) * 0xbf58'476d'1ce4'e5b9;
  mixed = (mixed ^ mixed >> 27) * 0x94d0'49bb'1331'11eb;
  return mixed ^ mixed >> 31;
}

bool Impairment::chance(double probability) {
  return static_cast<double>(random() >> 11) * 0x1p-53 < probability;
}

Impairment::Fate Impairment::next() {
  const CableFault fault = fault_.value_or(CableFault{});
  Fate fate{.lost = chance(fault.drop), .duplicated = chance(fault.duplicate)};
  if (chance(fault.corrupt)) fate.flipped_bit = random();
  const bool reordered = chance(fault.reorder);

  const auto now = Clock::now();
  // Even after the delay is cleared, nothing overtakes the packets that it still holds.
  if (fault.delay.count() > 0 || (held > 0 && last_release_ != Clock::time_point{})) {
    fate.held_until = last_release_ = std::max(now + fault.delay, last_release_);
  } else {
    last_release_ = {};
  }
  if (reordered) fate.held_until = fate.held_until.value_or(now) + kReorderDelay;
  return fate;
}

}  // namespace uhca::model
