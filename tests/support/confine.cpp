// usage: confine MODE PROGRAM...
// Runs a program and its children as a sandbox would. Only root can use the last two modes.
//   container          denies the system calls that Docker's default seccomp profile denies
//   no-ptrace          also keeps processes out of each other, as Yama does with no declared tracer
//   no-membarrier      denies that call alone, as some sandboxes do
//   docker             is a container with Docker's default capabilities and devices
//   docker-unconfined  has those capabilities, but every system call and device
#include <linux/capability.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <string_view>
#include <vector>

namespace {

// Docker's profile lists what it allows. These are the calls that it leaves out, and that a program
// without Docker's other restrictions could use.
constexpr std::array kDeniedByDocker{
    SYS_userfaultfd,    SYS_unshare,    SYS_setns,           SYS_pidfd_getfd,
    SYS_kcmp,           SYS_mount,      SYS_umount2,         SYS_pivot_root,
    SYS_fsopen,         SYS_open_tree,  SYS_move_mount,      SYS_sethostname,
    SYS_setdomainname,  SYS_bpf,        SYS_perf_event_open, SYS_process_madvise,
    SYS_io_uring_setup, SYS_mbind,      SYS_get_mempolicy,   SYS_set_mempolicy,
    SYS_migrate_pages,  SYS_move_pages, SYS_keyctl,          SYS_add_key};

constexpr std::array kDockersCapabilities{
    CAP_CHOWN,      CAP_DAC_OVERRIDE, CAP_FSETID,  CAP_FOWNER,     CAP_MKNOD,
    CAP_NET_RAW,    CAP_SETGID,       CAP_SETUID,  CAP_SETFCAP,    CAP_NET_BIND_SERVICE,
    CAP_SYS_CHROOT, CAP_KILL,         CAP_SETPCAP, CAP_AUDIT_WRITE};

bool take_dockers_devices() {
  return unshare(CLONE_NEWNS) == 0 &&
         mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
         (mount("none", "/dev/net", "tmpfs", MS_RDONLY, nullptr) == 0 || errno == ENOENT) &&
         mount("shm", "/dev/shm", "tmpfs", MS_NOEXEC, "size=64m") == 0;
}

// At its next exec, root gets the capabilities that are left in the bounding set.
bool take_dockers_capabilities() {
  for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; ++capability) {
    if (std::ranges::count(kDockersCapabilities, capability) == 0 &&
        prctl(PR_CAPBSET_DROP, capability) != 0) {
      return false;
    }
  }
  return true;
}

bool deny_calls(std::string_view mode) {
  constexpr unsigned kDeny = SCMP_ACT_ERRNO(EPERM);
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  std::vector<int> denied{SYS_membarrier};
  int failed = 0;
  if (mode != "no-membarrier") {
    denied.assign(kDeniedByDocker.begin(), kDeniedByDocker.end());
    const scmp_arg_cmp new_userfaultfd{1, SCMP_CMP_MASKED_EQ, UINT32_MAX, USERFAULTFD_IOC_NEW};
    failed |= seccomp_rule_add(filter, kDeny, SYS_ioctl, 1, new_userfaultfd);
    for (const unsigned kind : {CLONE_NEWUSER, CLONE_NEWNET, CLONE_NEWUTS, CLONE_NEWNS,
                                CLONE_NEWPID, CLONE_NEWIPC, CLONE_NEWCGROUP}) {
      const scmp_arg_cmp new_namespace{0, SCMP_CMP_MASKED_EQ, kind, kind};
      failed |= seccomp_rule_add(filter, kDeny, SYS_clone, 1, new_namespace);
    }
    // A filter cannot see the flags of clone3, so libc must fall back on clone.
    failed |= seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SYS_clone3, 0);
  }
  if (mode == "no-ptrace")
    denied.insert(denied.end(), {SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev});
  for (const int call : denied) failed |= seccomp_rule_add(filter, kDeny, call, 0);

  const auto refused = [](long result) { return result < 0 && errno == EPERM; };
  return failed == 0 && seccomp_load(filter) == 0 &&
         refused(syscall(denied[0], mode == "no-membarrier" ? 0 : UFFD_USER_MODE_ONLY, 0, 0)) &&
         refused(syscall(SYS_process_vm_readv, getpid(), nullptr, 0, nullptr, 0, 0)) ==
             (mode == "no-ptrace");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const std::string_view mode = argv[1];
  if ((mode == "docker" && !take_dockers_devices()) ||
      (mode.starts_with("docker") && !take_dockers_capabilities()) ||
      (mode != "docker-unconfined" && !deny_calls(mode))) {
    std::perror("confine: the sandbox does not hold");
    return 1;
  }
  execvp(argv[2], argv + 2);
  std::perror(argv[2]);
  return 127;
}
