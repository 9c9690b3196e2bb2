// The adapters' free-running clock, which stamps CQEs.
#pragma once

#include <ctime>

#include "model/shared/arena.h"

namespace uhca::model {

inline u64 monotonic_ns() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return u64{1'000'000'000} * now.tv_sec + now.tv_nsec;
}

inline u64 clock_ticks() {
#if defined(__x86_64__)
  return __builtin_ia32_rdtsc();
#else
  return monotonic_ns();
#endif
}

inline u64 device_clock(const FabricState& fabric) {
  return static_cast<__uint128_t>(clock_ticks()) * fabric.clock_scale >> 32;
}

}  // namespace uhca::model
