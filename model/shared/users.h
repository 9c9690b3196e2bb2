// Which workers may be using an object, so that taking it away disturbs no others.
//
// A worker reads the fabric's generation, adds itself, and then validates the object. Whoever
// changes the object then takes the set and passes it to quiesce(), which advances the generation.
// So each worker either sees the change, or is in the set and loses its lease and its caches.
#pragma once

#include <atomic>

#include "base/types.h"

namespace uhca::model {

// A bit stands for every worker whose slot is that bit's number modulo 32.
using WorkerSet = u32;

inline constexpr WorkerSet kEveryWorker = ~WorkerSet{0};

// A lease will do for `slot`, because the slot's number is in its low bits.
constexpr WorkerSet worker_in(u64 slot) { return WorkerSet{1} << slot % 32; }

class Users {
 public:
  void add(WorkerSet worker) const {
    if ((set_.load() & worker) == 0) [[unlikely]]
      set_.fetch_or(worker);
  }

  WorkerSet take() { return set_.load() == 0 ? 0 : set_.exchange(0); }

 private:
  mutable std::atomic<WorkerSet> set_;
};

}  // namespace uhca::model
