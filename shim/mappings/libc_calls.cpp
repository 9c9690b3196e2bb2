// libc's functions that change mappings, or fork.
#include <sched.h>
#include <sys/shm.h>

#include <cstdarg>

#include "shim/mappings/watch.h"

using namespace uhca::shim;

namespace {

long number(const void* address) { return reinterpret_cast<long>(address); }
void* pointer(long address) { return reinterpret_cast<void*>(address); }

}  // namespace

UHCA_INTERPOSE int munmap(void* address, size_t length) noexcept {
  return watch_munmap(number(address), length, [&] { return UHCA_NEXT(munmap)(address, length); });
}

// With 64-bit offsets libc's header names mmap64 for both, so the symbols are given here.
UHCA_INTERPOSE void* uhca_mmap(void* address, size_t length, int protection, int flags, int fd,
                               off64_t offset) noexcept asm("mmap");
UHCA_INTERPOSE void* uhca_mmap64(void* address, size_t length, int protection, int flags, int fd,
                                 off64_t offset) noexcept asm("mmap64")
    __attribute__((alias("mmap")));

void* uhca_mmap(void* address, size_t length, int protection, int flags, int fd,
                off64_t offset) noexcept {
  return pointer(watch_mmap(number(address), length, flags, [&] {
    return number(UHCA_NEXT(mmap)(address, length, protection, flags, fd, offset));
  }));
}

UHCA_INTERPOSE void* mremap(void* address, size_t length, size_t new_length, int flags,
                            ...) noexcept {
  va_list rest;
  va_start(rest, flags);
  void* target = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  return pointer(watch_mremap(number(address), length, new_length, flags, number(target), [&] {
    return number(UHCA_NEXT(mremap)(address, length, new_length, flags, target));
  }));
}

UHCA_INTERPOSE int mprotect(void* address, size_t length, int protection) noexcept {
  return watch_mprotect(number(address), length, protection,
                        [&] { return UHCA_NEXT(mprotect)(address, length, protection); });
}

UHCA_INTERPOSE int madvise(void* address, size_t length, int advice) noexcept {
  return watch_madvise(number(address), length, advice,
                       [&] { return UHCA_NEXT(madvise)(address, length, advice); });
}

UHCA_INTERPOSE int shmdt(const void* address) noexcept {
  return watch_shmdt(number(address), [&] { return UHCA_NEXT(shmdt)(address); });
}

UHCA_INTERPOSE int mlockall(int flags) noexcept {
  return watch_mlockall(flags, [&] { return UHCA_NEXT(mlockall)(flags); });
}

// The bus's own atfork handler does the same work, but cannot make the fork fail.
UHCA_INTERPOSE pid_t fork() noexcept { return prepare_to_fork() ? UHCA_NEXT(fork)() : -1; }
UHCA_INTERPOSE pid_t _Fork() noexcept { return prepare_to_fork() ? UHCA_NEXT(_Fork)() : -1; }

UHCA_INTERPOSE int clone(int (*function)(void*), void* stack, int flags, void* argument,
                         ...) noexcept {
  // libc's own reads all three whether or not they were passed.
  va_list rest;
  va_start(rest, argument);
  void* parent_tid = va_arg(rest, void*);
  void* tls = va_arg(rest, void*);
  void* child_tid = va_arg(rest, void*);
  va_end(rest);
  if ((flags & CLONE_VM) == 0 && !prepare_to_fork()) return -1;
  return UHCA_NEXT(clone)(function, stack, flags, argument, parent_tid, tls, child_tid);
}

// A signal handler may be the first to make these calls, and dlsym is not for signal handlers.
[[gnu::constructor]] static void resolve_memory_calls() {
  UHCA_NEXT(mmap);
  UHCA_NEXT(munmap);
  UHCA_NEXT(mprotect);
  UHCA_NEXT(madvise);
  UHCA_NEXT(fork);
  UHCA_NEXT(_Fork);
}
