// Biased ownership: a thread that has long been the only user of a send queue, CQ or SRQ leaves its
// claim in place between doorbells, and so saves an atomic operation on each message.
//
// Only the daemon can take a biased claim away, so each time it does, the next thread needs a
// streak eight times as long. The count is only advice: a lost or late update changes no message's
// fate.
#pragma once

#include <atomic>

#include "base/types.h"

namespace uhca::model {

enum class Claimable : u8 { kSendQueue, kCq, kSrq };

class Bias {
 public:
  // Counts a use by the worker in `slot`, and returns whether its streak is long enough.
  bool earned_by(u32 slot) {
    Standing now = standing_.load(std::memory_order_relaxed);
    if (now.slot == slot && now.earned()) return true;
    now.streak = now.slot == slot ? now.streak + 1 : 0;
    now.slot = slot;
    standing_.store(now, std::memory_order_relaxed);
    return false;
  }

  // Ends the streak, because somebody else wants the object.
  void contest() {
    Standing now = standing_.load(std::memory_order_relaxed);
    if (now.earned() && now.revocations < kMostRevocations) ++now.revocations;
    now.streak = 0;
    standing_.store(now, std::memory_order_relaxed);
  }

  void forget() { standing_.store({}, std::memory_order_relaxed); }

 private:
  static constexpr u32 kFirstStreak = 128;
  static constexpr u32 kMostRevocations = 4;

  struct alignas(8) Standing {
    u32 streak;
    u16 slot;
    u16 revocations;

    bool earned() const { return streak >= kFirstStreak << 3 * revocations; }
  };

  std::atomic<Standing> standing_;
};

}  // namespace uhca::model
