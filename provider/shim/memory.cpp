// Keeps munmap, mmap, mremap and madvise meaningful on memory that is registered with the software
// adapter. Until its bus has installed the hooks, every call passes straight through.
#include <sys/mman.h>

#include <cstdarg>

#include "model/bus/memory_hooks.h"
#include "provider/shim/shim.h"

namespace {

using uhca::model::MemoryHooks;

constinit std::atomic<const MemoryHooks*> memory_hooks = nullptr;

// Null as well for a call that the kernel is going to refuse.
const MemoryHooks* hooks_for(void* address, size_t length) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  const bool valid = start % uhca::kPageSize == 0 && length != 0 && (start | length) >> 56 == 0;
  return valid ? memory_hooks.load(std::memory_order_acquire) : nullptr;
}

void before_unmapping(void* address, size_t length) {
  if (const MemoryHooks* hooks = hooks_for(address, length)) hooks->unmapping(address, length);
}

}  // namespace

UHCA_INTERPOSE void uhca_watch_memory(const MemoryHooks* hooks) { memory_hooks.store(hooks); }

UHCA_INTERPOSE int munmap(void* address, size_t length) noexcept {
  before_unmapping(address, length);
  return UHCA_NEXT(munmap)(address, length);
}

// With 64-bit offsets libc's header names mmap64 for both, so the symbols are given here.
UHCA_INTERPOSE void* uhca_mmap(void* address, size_t length, int protection, int flags, int fd,
                               off64_t offset) noexcept asm("mmap");
UHCA_INTERPOSE void* uhca_mmap64(void* address, size_t length, int protection, int flags, int fd,
                                 off64_t offset) noexcept asm("mmap64")
    __attribute__((alias("mmap")));

void* uhca_mmap(void* address, size_t length, int protection, int flags, int fd,
                off64_t offset) noexcept {
  if ((flags & MAP_FIXED) != 0) before_unmapping(address, length);
  return UHCA_NEXT(mmap)(address, length, protection, flags, fd, offset);
}

UHCA_INTERPOSE void* mremap(void* address, size_t length, size_t new_length, int flags,
                            ...) noexcept {
  va_list rest;
  va_start(rest, flags);
  void* target = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);

  if (const MemoryHooks* hooks = hooks_for(address, length)) hooks->remapping(address, length);
  if ((flags & MREMAP_FIXED) != 0) before_unmapping(target, new_length);
  void* result = UHCA_NEXT(mremap)(address, length, new_length, flags, target);
  if (result == MAP_FAILED) return result;
  const size_t kept = result == address ? uhca::align_up(new_length, uhca::kPageSize) : 0;
  if (kept < length) before_unmapping(static_cast<char*>(address) + kept, length - kept);
  return result;
}

UHCA_INTERPOSE int madvise(void* address, size_t length, int advice) noexcept {
  if (advice == MADV_DONTNEED || advice == MADV_FREE) {
    // MADV_FREE may zero the pages at any time, so doing it at once keeps its promise.
    const MemoryHooks* hooks = hooks_for(address, length);
    if (hooks != nullptr && hooks->discarding(address, length)) advice = MADV_DONTNEED;
  }
  return UHCA_NEXT(madvise)(address, length, advice);
}
