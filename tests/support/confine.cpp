// usage: confine container|no-ptrace|no-membarrier PROGRAM...
// Runs a program and its children with some system calls denied. A `container` has no userfaultfd
// and no user namespaces. With `no-ptrace` it also cannot reach into another process, as under Yama
// with no declared tracer. `no-membarrier` denies that call alone, as some sandboxes do.
#include <linux/sched.h>
#include <linux/userfaultfd.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <string_view>
#include <vector>

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const std::string_view mode = argv[1];
  constexpr unsigned kDeny = SCMP_ACT_ERRNO(EPERM);
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  std::vector<int> denied{SYS_membarrier};
  int failed = 0;
  if (mode != "no-membarrier") {
    denied = {SYS_userfaultfd, SYS_unshare, SYS_setns, SYS_pidfd_getfd};
    const scmp_arg_cmp new_userfaultfd{1, SCMP_CMP_MASKED_EQ, UINT32_MAX, USERFAULTFD_IOC_NEW};
    const scmp_arg_cmp new_user{0, SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER};
    failed |= seccomp_rule_add(filter, kDeny, SYS_ioctl, 1, new_userfaultfd);
    failed |= seccomp_rule_add(filter, kDeny, SYS_clone, 1, new_user);
    // A filter cannot see the flags of clone3, so libc must fall back on clone.
    failed |= seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SYS_clone3, 0);
  }
  if (mode == "no-ptrace")
    denied.insert(denied.end(), {SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev});
  for (const int call : denied) failed |= seccomp_rule_add(filter, kDeny, call, 0);

  const auto refused = [](long result) { return result < 0 && errno == EPERM; };
  if (failed != 0 || seccomp_load(filter) != 0 ||
      !refused(syscall(denied[0], mode == "no-membarrier" ? 0 : UFFD_USER_MODE_ONLY, 0, 0)) ||
      refused(syscall(SYS_process_vm_readv, getpid(), nullptr, 0, nullptr, 0, 0)) !=
          (mode == "no-ptrace")) {
    std::perror("confine: the filter does not hold");
    return 1;
  }
  execvp(argv[2], argv + 2);
  std::perror(argv[2]);
  return 127;
}
