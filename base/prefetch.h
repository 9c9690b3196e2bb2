#pragma once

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

}  // namespace uhca
