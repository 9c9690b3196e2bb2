// usage: confine container|no-ptrace PROGRAM...
// Runs a program without userfaultfd and user namespaces, as a default container does. With
// no-ptrace it also cannot reach into another process, as under Yama with no declared tracer.
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <string_view>
#include <vector>

namespace {

class Filter {
 public:
  void deny(unsigned call, unsigned error = EPERM) {
    load(offsetof(seccomp_data, nr));
    program_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    answer(SECCOMP_RET_ERRNO | error);
  }

  // `test` is BPF_JEQ or BPF_JSET, on the argument's low word.
  void deny_if(unsigned call, unsigned argument, unsigned short test, unsigned value) {
    load(offsetof(seccomp_data, nr));
    program_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3));
    load(offsetof(seccomp_data, args) + 8 * argument);
    program_.push_back(BPF_JUMP(BPF_JMP | test | BPF_K, value, 0, 1));
    answer(SECCOMP_RET_ERRNO | EPERM);
  }

  bool install() {
    answer(SECCOMP_RET_ALLOW);
    const sock_fprog whole{static_cast<unsigned short>(program_.size()), program_.data()};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &whole) == 0;
  }

 private:
  void load(unsigned offset) { program_.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)); }
  void answer(unsigned action) { program_.push_back(BPF_STMT(BPF_RET | BPF_K, action)); }

  std::vector<sock_filter> program_;
};

bool denied(long result) { return result < 0 && errno == EPERM; }

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const bool no_ptrace = std::string_view(argv[1]) == "no-ptrace";
  Filter filter;
  filter.deny(SYS_userfaultfd);
  filter.deny_if(SYS_ioctl, 1, BPF_JEQ, USERFAULTFD_IOC_NEW);
  filter.deny(SYS_unshare);
  filter.deny(SYS_setns);
  filter.deny_if(SYS_clone, 0, BPF_JSET, CLONE_NEWUSER);
  filter.deny(SYS_clone3, ENOSYS);  // its flags are out of a filter's sight
  filter.deny(SYS_pidfd_getfd);
  if (no_ptrace) {
    for (const unsigned call : {SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev}) {
      filter.deny(call);
    }
  }
  if (!filter.install() || !denied(syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY)) ||
      denied(syscall(SYS_process_vm_readv, getpid(), nullptr, 0, nullptr, 0, 0)) != no_ptrace) {
    std::perror("confine: the filter does not hold");
    return 1;
  }
  execvp(argv[2], argv + 2);
  std::perror(argv[2]);
  return 127;
}
