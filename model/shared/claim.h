// The right to add to a CQ or take from an SRQ.
//
// It is not a lock, because nobody depends on its holder: once the holder's token is no longer
// alive, the next worker takes the claim over and finishes or drops the half-made update. Each
// update has one store that commits it, and describes the rest beforehand in the object's `commit`.
//
// A worker that has earned it (model/shared/tenure.h) keeps the claim from one update to the next.
// Whoever else wants it then finds it busy, and has the daemon void the keeper's token.
#pragma once

#include "model/shared/worker.h"

namespace uhca::model {

inline constexpr u32 kCounterMask = 0xffffff;

inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

struct Claimed {
  u32 counter = 0;
  bool inherited = false;  // the last holder did not release it
};

inline Step acquire(Worker& worker, Claim& claim, Claimed& claimed) {
  // A running holder needs far less than this. One that is not running is left to the daemon.
  constexpr int kPatience = 128;
  ClaimWord seen = claim.word.load(std::memory_order_relaxed);
  if (seen.holder == worker.token()) {
    claimed = {static_cast<u32>(seen.counter), false};
    return Step::kDone;
  }
  for (int attempt = 0; attempt < kPatience; ++attempt) {
    if (seen.holder != 0 && worker.alive(seen.holder)) [[unlikely]] {
      relax_cpu();
      seen = claim.word.load(std::memory_order_relaxed);
    } else if (claim.word.compare_exchange_strong(seen, {worker.token(), seen.counter}))
        [[likely]] {
      claimed = {static_cast<u32>(seen.counter), seen.holder != 0};
      return Step::kDone;
    }
  }
  claim.tenure.contest();
  worker.rival = worker_in(seen.holder);
  return Step::kBusy;
}

// If this is revoked, the next holder finishes the job.
inline Step release(Worker& worker, Claim& claim, u32 counter, bool keep = false) {
  return worker.store(claim.word, ClaimWord{keep ? worker.token() : 0, counter & kCounterMask});
}

}  // namespace uhca::model
