// The memory system calls, past libc. The shim and the sanitizers watch libc's versions for what
// the application does to its memory, and must not take the model's work for that.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/types.h"

namespace uhca::model {

// These return null on failure.
inline u8* raw_mmap(void* address, u64 size, int protection, int flags, int fd, u64 offset) {
  const long mapped = syscall(SYS_mmap, address, size, protection, flags, fd, offset);
  return mapped == -1 ? nullptr : reinterpret_cast<u8*>(mapped);
}

inline u8* map_anonymous(u64 size) {
  return raw_mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

// Puts the mapping at `from` in the place of whatever is at `to`, in one step.
inline bool move_mapping(void* from, void* to, u64 size) {
  return syscall(SYS_mremap, from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) != -1;
}

inline void raw_munmap(void* address, u64 size) { syscall(SYS_munmap, address, size); }

inline bool raw_madvise(void* address, u64 size, int advice) {
  return syscall(SYS_madvise, address, size, advice) == 0;
}

}  // namespace uhca::model
