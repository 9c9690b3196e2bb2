// The calls that give an open file a second descriptor, which the shim must know as the first.
#undef _FILE_OFFSET_BITS  // It would rename fcntl.

#include <fcntl.h>
#include <unistd.h>

#include <cstdarg>

#include "shim/device_file.h"

namespace {

// Returns `copy`, which is the result of the system call.
int tracked_like(int original, int copy) {
  const int error = copy >= 0 ? uhca::shim::track_duplicate(original, copy) : 0;
  if (error == 0) return copy;
  close(copy);
  return uhca::shim::fail_with(error);
}

int after_fcntl(int fd, int command, int result) {
  return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? tracked_like(fd, result) : result;
}

[[gnu::constructor]] void resolve_before_any_signal_handler_needs_them() {
  UHCA_NEXT(dup);
  UHCA_NEXT(dup2);
  UHCA_NEXT(dup3);
  UHCA_NEXT(fcntl);
  UHCA_NEXT(fcntl64);
}

}  // namespace

UHCA_INTERPOSE int dup(int fd) noexcept { return tracked_like(fd, UHCA_NEXT(dup)(fd)); }

UHCA_INTERPOSE int dup2(int fd, int number) noexcept {
  return tracked_like(fd, UHCA_NEXT(dup2)(fd, number));
}

UHCA_INTERPOSE int dup3(int fd, int number, int flags) noexcept {
  return tracked_like(fd, UHCA_NEXT(dup3)(fd, number, flags));
}

// Whatever the command, its argument fits in a pointer, and libc takes it as one too.
#define UHCA_FCNTL(name)                                                     \
  UHCA_INTERPOSE int name(int fd, int command, ...) {                        \
    va_list arguments;                                                       \
    va_start(arguments, command);                                            \
    void* argument = va_arg(arguments, void*);                               \
    va_end(arguments);                                                       \
    return after_fcntl(fd, command, UHCA_NEXT(name)(fd, command, argument)); \
  }

UHCA_FCNTL(fcntl)
UHCA_FCNTL(fcntl64)
