// Takes the place of the engine's guarded stores, so that a test can stop a worker before each word
// that it stores.
#pragma once

#include <atomic>
#include <cstring>
#include <functional>

#include "base/inline.h"
#include "base/types.h"

namespace uhca::model {

struct Guard {
  const std::atomic<u64>* lease = nullptr;
  u64* sequence = nullptr;
};

enum class Guarded : u8 { kDone, kRevoked, kInterrupted };

inline constexpr bool kHasRestartableSequences = true;

// If this returns true, the worker has been off the CPU, which aborts its sequence.
inline std::function<bool()> stops_before_store;

inline Guarded guarded_copy(const Guard& guard, void* to, const void* from, u64 size) {
  if (guard.lease->load() == 0) return Guarded::kRevoked;
  for (u64 done = 0; done < size; done += 8) {
    if (stops_before_store && stops_before_store()) return Guarded::kInterrupted;
    std::memcpy(static_cast<u8*>(to) + done, static_cast<const u8*>(from) + done,
                std::min<u64>(8, size - done));
  }
  return Guarded::kDone;
}

template <u64 kSize>
Guarded guarded_copy_fixed(const Guard& guard, void* to, const void* from) {
  return guarded_copy(guard, to, from, kSize);
}

inline constexpr auto guarded_copy_short = guarded_copy;

inline constexpr auto guarded_store = [](const Guard& guard, void* to, auto... values) {
  const std::array<u64, sizeof...(values)> words{values...};
  return guarded_copy(guard, to, words.data(), sizeof words);
};
inline constexpr auto guarded_store_two = guarded_store;
inline constexpr auto guarded_store_four = guarded_store;

inline Guarded guarded_exchange(const Guard& guard, u64* to, u64 expected, u64 value) {
  return *to == expected ? guarded_store(guard, to, value) : Guarded::kInterrupted;
}

}  // namespace uhca::model
