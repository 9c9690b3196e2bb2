// Whether a thread has used a QP, CQ or SRQ alone for long enough to keep it between doorbells.
//
// Keeping saves an atomic operation on each message. Taking a kept object away needs the daemon, so
// each time that happens, the next keeper has to wait eight times as long. This is only advice:
// a lost or late update changes no message's fate.
#pragma once

#include <atomic>

#include "base/types.h"

namespace uhca::model {

class Tenure {
 public:
  // Counts a use by the worker in `slot`.
  bool earned_by(u32 slot) {
    Standing now = standing_.load(std::memory_order_relaxed);
    if (now.slot == slot && now.earned()) return true;
    now.streak = now.slot == slot ? now.streak + 1 : 0;
    now.slot = slot;
    standing_.store(now, std::memory_order_relaxed);
    return false;
  }

  // Somebody else wants the object.
  void contest() {
    Standing now = standing_.load(std::memory_order_relaxed);
    if (now.earned() && now.recalls < kMostRecalls) ++now.recalls;
    now.streak = 0;
    standing_.store(now, std::memory_order_relaxed);
  }

  void forget() { standing_.store({}, std::memory_order_relaxed); }

 private:
  static constexpr u32 kFirstStreak = 128;
  static constexpr u32 kMostRecalls = 4;

  struct alignas(8) Standing {
    u32 streak;
    u16 slot;
    u16 recalls;

    bool earned() const { return streak >= kFirstStreak << 3 * recalls; }
  };

  std::atomic<Standing> standing_;
};

}  // namespace uhca::model
