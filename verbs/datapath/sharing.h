// Whether other threads may use a queue. Each datapath call is instantiated for both answers, and
// both leave the queue in the same form, so a process can start a thread between any two calls.
#pragma once

#include <sched.h>
#include <sys/single_threaded.h>

#include <array>
#include <atomic>

#include "base/inline.h"
#include "base/types.h"

namespace uhca::verbs {

// The points between one access to shared state and the next. A test's policy can stop a thread at
// each; the two policies below compile them away.
enum class Step : u8 {
  kPostMeasured,
  kPostClaimed,
  kPostWritten,
  kPostHandedOver,
  kPostRecorded,
  kPostAnnounced,
  kPostPassedTurn,
  kPollEntered,
  kPollRead,
  kPollClaimed,
  kPollRetired,
};

// A thread domain, a single-threaded CQ, or a process that has one thread.
struct Exclusive {
  static constexpr bool kShared = false;
  static void at(Step /*step*/) {}
};

struct Shared {
  static constexpr bool kShared = true;
  static void at(Step /*step*/) {}
};

UHCA_INLINE bool single_threaded() { return __libc_single_threaded != 0; }

// Says by one test whether a call has its queue to itself, because the queue is exclusive or the
// process has one thread.
class Solitude {
 public:
  explicit Solitude(bool exclusive) : flag_(exclusive ? &kAlways : &__libc_single_threaded) {}

  UHCA_INLINE bool holds() const { return *flag_ != 0; }

 private:
  static constexpr char kAlways = 1;

  const char* flag_;
};

// The two instances of a call, of which each use takes the cheapest that is safe.
template <class Function>
class Dispatch {
 public:
  Dispatch() = default;
  Dispatch(bool exclusive, Function* for_shared, Function* for_exclusive)
      : instances_{exclusive ? for_exclusive : for_shared, for_exclusive} {}

  UHCA_INLINE Function* get() const { return instances_[single_threaded()]; }

 private:
  std::array<Function*, 2> instances_{};
};

// Guards the regions that libibverbs defines as exclusive: ibv_wr_start to ibv_wr_complete, and
// ibv_start_poll to ibv_end_poll. Other datapath calls at most try it.
class Gate {
 public:
  UHCA_INLINE bool try_enter() { return !taken_.exchange(true, std::memory_order_acquire); }

  UHCA_INLINE void enter(bool alone) {
    if (alone) {
      taken_.store(true, std::memory_order_relaxed);
    } else if (!try_enter()) [[unlikely]] {
      wait_and_enter();
    }
  }

  UHCA_INLINE void leave() { taken_.store(false, std::memory_order_release); }

 private:
  [[gnu::cold, gnu::noinline]] void wait_and_enter() {
    for (u32 spins = 0; taken_.load(std::memory_order_relaxed) || !try_enter(); ++spins) {
      if (spins > 1000) sched_yield();  // the holder is probably not running
    }
  }

  std::atomic<bool> taken_{false};
};

}  // namespace uhca::verbs
