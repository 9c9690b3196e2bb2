#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/types.h"

namespace uhca {

// Maps memory of which little will be touched, or returns null. After mlockall(MCL_FUTURE) a plain
// mmap would fill all of it, or exceed RLIMIT_MEMLOCK. So this maps one page, unlocks it and lets
// it grow.
inline u8* map_sparse(u64 size, int protection = PROT_READ | PROT_WRITE,
                      int flags = MAP_PRIVATE | MAP_ANONYMOUS, int fd = -1, u64 offset = 0) {
  const long page = syscall(SYS_mmap, 0, kPageSize, protection, flags | MAP_NORESERVE, fd, offset);
  if (page == -1) return nullptr;
  syscall(SYS_munlock, page, kPageSize);
  const long whole = syscall(SYS_mremap, page, kPageSize, size, MREMAP_MAYMOVE);
  if (whole != -1) return reinterpret_cast<u8*>(whole);
  syscall(SYS_munmap, page, kPageSize);
  return nullptr;
}

}  // namespace uhca
