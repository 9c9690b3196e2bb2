// How the shim tells the model's bus what the application is doing to its memory.
#pragma once

#include <cstddef>

namespace uhca::model {

struct MemoryHooks {
  // Before the range is unmapped or mapped over.
  void (*unmapping)(void* address, size_t length);
  // Before mremap. Afterwards the shim calls `unmapping` for what is no longer there.
  void (*remapping)(void* address, size_t length);
  // Before MADV_DONTNEED or MADV_FREE. True if the range does not all accept MADV_FREE.
  bool (*discarding)(void* address, size_t length);
};

// The shim exports a function of this name and type.
inline constexpr const char* kWatchMemorySymbol = "uhca_watch_memory";
using WatchMemory = void(const MemoryHooks* hooks);

}  // namespace uhca::model
