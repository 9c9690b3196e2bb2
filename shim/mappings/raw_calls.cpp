// The same calls by way of syscall(). UCX and Open MPI patch libc to make all of them so.
#include <sched.h>
#include <sys/syscall.h>

#include "shim/mappings/watch.h"

using namespace uhca::shim;

namespace {

using RawCall = long(long, long, long, long, long, long, long);

RawCall* next_syscall() { return next<"syscall", RawCall>(); }

[[gnu::constructor]] void resolve_syscall() { next_syscall(); }

// Whether the call gives a child its own copy of the memory.
bool forks(long number, long a, long b) {
#ifdef SYS_fork
  if (number == SYS_fork) return true;
#endif
  if (number == SYS_clone) return (a & CLONE_VM) == 0;
  // clone3's arguments start with the flags. Programs pass null to see whether the call exists.
  return number == SYS_clone3 && a != 0 && b >= 8 &&
         (*reinterpret_cast<const uhca::u64*>(a) & CLONE_VM) == 0;
}

[[gnu::noinline]] long watch(long number, long a, long b, long c, long d, long e, long f) {
  const auto call = [&] { return next_syscall()(number, a, b, c, d, e, f); };
  switch (number) {
    case SYS_mmap:
      return watch_mmap(a, b, d, call);
    case SYS_munmap:
      return watch_munmap(a, b, call);
    case SYS_mremap:
      return watch_mremap(a, b, c, d, e, call);
    case SYS_mprotect:
    case SYS_pkey_mprotect:
      return watch_mprotect(a, b, c, call);
    case SYS_madvise:
      return watch_madvise(a, b, c, call);
    case SYS_shmdt:
      return watch_shmdt(a, call);
    default:
      return watch_mlockall(a, call);
  }
}

}  // namespace

UHCA_INTERPOSE long uhca_syscall(long number, long a, long b, long c, long d, long e,
                                 long f) noexcept asm("syscall");

long uhca_syscall(long number, long a, long b, long c, long d, long e, long f) noexcept {
  switch (number) {
    case SYS_mmap:
    case SYS_munmap:
    case SYS_mremap:
    case SYS_mprotect:
    case SYS_pkey_mprotect:
    case SYS_madvise:
    case SYS_shmdt:
    case SYS_mlockall:
      return watch(number, a, b, c, d, e, f);
    default:
      if (forks(number, a, b) && !prepare_to_fork()) return -1;
  }
  // This is a tail call, because a clone may return on a stack that has no frame of ours.
  return next_syscall()(number, a, b, c, d, e, f);
}
