#pragma once

#include <algorithm>

#include "base/types.h"

namespace uhca {

// Asks for a cache line that another core holds, ahead of a store to it.
inline void prefetch_to_write(const void* address) {
#if defined(__x86_64__)
  // The builtin needs -mprfchw for this, which older CPUs take as a no-op.
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

// Calls `prefetch` for the first lines of a range. After those, the CPU's own prefetcher has caught
// on.
template <class Prefetch>
void prefetch_lines(const void* address, u64 size, Prefetch prefetch) {
  constexpr u64 kMostBytes = 2048;
  const auto start = reinterpret_cast<u64>(address);
  for (u64 line = align_down(start, 64); line < start + std::min(size, kMostBytes); line += 64) {
    prefetch(reinterpret_cast<const void*>(line));
  }
}

inline void prefetch_to_read(const void* address, u64 size) {
  prefetch_lines(address, size, [](const void* line) {
    asm volatile("");
    __builtin_prefetch(line);
  });
}

inline void prefetch_to_write(const void* address, u64 size) {
  prefetch_lines(address, size, [](const void* line) { prefetch_to_write(line); });
}

}  // namespace uhca
