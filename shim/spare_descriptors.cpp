#include "shim/spare_descriptors.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/blocked_signals.h"
#include "base/no_cancellation.h"
#include "base/private_fd.h"

namespace uhca::shim {
namespace {

constexpr size_t kHelperStackBytes = size_t{256} << 10;
constexpr int kSpareDescriptors = 3;  // a pair of sockets, and a memory file

struct Errand {
  std::span<const int> needed;
  int (*action)(void*);
  void* argument;
  int result = EMFILE;
};

int run_errand(void* erased) {
  Errand& errand = *static_cast<Errand*>(erased);
  for (int fd = kFirstPrivateFd, freed = 0; freed < kSpareDescriptors; ++fd) {
    if (std::ranges::count(errand.needed, fd) != 0) continue;
    syscall(SYS_close, fd);
    ++freed;
  }
  errand.result = errand.action(errand.argument);
  return 0;
}

}  // namespace

int run_with_own_descriptors(std::span<const int> needed, int (*action)(void*), void* argument) {
  const KeptErrno kept;
  void* stack = mmap(nullptr, kHelperStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) return EMFILE;

  // The program's signal handlers and cancellation must not run in the helper.
  const NoCancellation uninterrupted;
  const BlockedSignals undisturbed;

  // A child with no exit signal raises no SIGCHLD, and the program's own wait does not see it.
  Errand errand{needed, action, argument};
  const pid_t helper = clone(run_errand, static_cast<char*>(stack) + kHelperStackBytes,
                             CLONE_VM | CLONE_VFORK, &errand);
  if (helper > 0) waitpid(helper, nullptr, __WCLONE);
  munmap(stack, kHelperStackBytes);
  return errand.result;
}

}  // namespace uhca::shim
