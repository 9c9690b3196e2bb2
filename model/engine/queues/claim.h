// The right to add to a CQ or take from an SRQ, for the few stores that this needs.
//
// It is not a lock, because nobody depends on its holder: once the holder's token is no longer
// alive, the next worker takes the claim over and finishes or drops the half-made update. Each
// update has one store that commits it, and describes the rest beforehand in the object's `commit`.
#pragma once

#include "model/engine/worker.h"

namespace uhca::model {

inline constexpr u32 kCounterMask = 0xffffff;

inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

struct Claim {
  u32 counter = 0;
  bool inherited = false;  // the last holder did not release it
};

inline Step acquire(Worker& worker, std::atomic<ClaimWord>& word, Claim& claim) {
  // A running holder needs far less than this. One that is not running is left to the daemon.
  constexpr int kPatience = 128;
  ClaimWord seen = word.load(std::memory_order_relaxed);
  for (int attempt = 0; attempt < kPatience; ++attempt) {
    if (seen.holder != 0 && seen.holder != worker.token() && worker.alive(seen.holder))
        [[unlikely]] {
      relax_cpu();
      seen = word.load(std::memory_order_relaxed);
    } else if (word.compare_exchange_strong(seen, {worker.token(), seen.counter})) [[likely]] {
      claim = {static_cast<u32>(seen.counter), seen.holder != 0};
      return Step::kDone;
    }
  }
  return Step::kBusy;
}

// If this is revoked, the next holder finishes the job.
inline Step release(Worker& worker, std::atomic<ClaimWord>& word, u32 counter) {
  return worker.store(word, ClaimWord{0, counter & kCounterMask});
}

}  // namespace uhca::model
