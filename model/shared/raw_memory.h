// System calls past libc's wrappers, which the sanitizers watch for what the application does.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <string_view>

#include "base/private_fd.h"
#include "base/types.h"

namespace uhca::model {

// Returns null on failure.
inline u8* raw_mmap(void* address, u64 size, int protection, int flags, int fd, u64 offset) {
  const long mapped = syscall(SYS_mmap, address, size, protection, flags, fd, offset);
  return mapped == -1 ? nullptr : reinterpret_cast<u8*>(mapped);
}

// Puts the mapping at `from` in the place of whatever is at `to`, in one step.
inline bool move_mapping(void* from, void* to, u64 size) {
  return syscall(SYS_mremap, from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) != -1;
}

inline void raw_munmap(void* address, u64 size) { syscall(SYS_munmap, address, size); }

inline bool raw_mprotect(void* address, u64 size, int protection) {
  return syscall(SYS_mprotect, address, size, protection) == 0;
}

inline bool raw_madvise(void* address, u64 size, int advice) {
  return syscall(SYS_madvise, address, size, advice) == 0;
}

inline Fd open_to_read(const char* path) {
  return make_private_fd([&] { return syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC); });
}

// Reads as much of a file as fits in `buffer`, which may hold the path. Failure gives no text.
inline std::string_view read_short_file(const char* path, std::span<char> buffer) {
  const Fd file = open_to_read(path);
  const long size = file ? syscall(SYS_read, file.get(), buffer.data(), buffer.size() - 1) : 0;
  const size_t length = size > 0 ? size : 0;
  buffer[length] = '\0';
  return {buffer.data(), length};
}

}  // namespace uhca::model
