#include "daemon/netns/namespaces.h"

#include <fcntl.h>
#include <sched.h>

#include "base/child.h"
#include "ipc/message.h"

namespace uhca::daemon {
namespace {

constexpr int kMakerTimeoutMs = 30'000;
constexpr u32 kLoopbackIndex = 1;

Result<> write_setting(const char* path, const std::string& value) {
  const Fd file(open(path, O_WRONLY | O_CLOEXEC));
  if (!file || write(file.get(), value.data(), value.size()) < 0)
    return fail_errno("cannot write {}", path);
  return {};
}

Failure forbidden(const Error& error) {
  if (error.code == ENOSPC) {
    return fail(ENOSPC,
                "the kernel allows no more namespaces: have root raise the sysctls "
                "user.max_user_namespaces, user.max_net_namespaces and user.max_uts_namespaces");
  }
  return fail(error.code,
              "namespaces are forbidden here ({}). In Docker, use `--security-opt "
              "seccomp=unconfined --security-opt apparmor=unconfined --device /dev/net/tun`. "
              "Elsewhere, have root set the sysctl kernel.unprivileged_userns_clone to 1 or, on "
              "Ubuntu, kernel.apparmor_restrict_unprivileged_userns to 0",
              error.message);
}

Result<> leave_namespaces(const Fd& user_namespace) {
  constexpr int kKinds = CLONE_NEWNET | CLONE_NEWUTS;
  if (unshare(kKinds) == 0) return {};  // Root needs no user namespace, and would lose by one.
  if (errno == EPERM) {
    if (!user_namespace) {
      TRY(make_user_namespace());
    } else if (setns(user_namespace.get(), CLONE_NEWUSER) != 0) {
      return fail_errno("cannot enter the hosts' user namespace");
    }
    if (unshare(kKinds) == 0) return {};
  }
  return fail_errno("cannot make a network namespace");
}

// This runs in a child of the daemon's, which ends once it has sent the descriptors back.
Result<std::vector<Fd>> furnish(const Fd& user_namespace, const std::string& host_name,
                                size_t interfaces) {
  if (const auto left = leave_namespaces(user_namespace); !left) return forbidden(left.error());
  if (sethostname(host_name.data(), host_name.size()) != 0)
    return forbidden(fail_errno("cannot set the host's name").error());
  TRY(RouteNetlink(TRY(RouteNetlink::open_socket(0))).bring_up(kLoopbackIndex));
  // A container may have /proc/sys read-only, and the host works without these.
  (void)write_setting("/proc/sys/net/ipv4/ping_group_range", fmt::format("{0} {0}", getegid()));
  (void)write_setting("/proc/sys/net/ipv6/conf/default/router_solicitations", "0");
  (void)write_setting("/proc/sys/net/ipv6/conf/default/keep_addr_on_down", "1");

  std::vector<Fd> files;
  for (const char* path : {"/proc/self/ns/user", "/proc/self/ns/net", "/proc/self/ns/uts"}) {
    if (!files.emplace_back(open(path, O_RDONLY | O_CLOEXEC)))
      return fail_errno("cannot open {}", path);
  }
  for (size_t made = 0; made < interfaces; ++made) {
    TunFiles opened = TRY(TunFiles::open());
    std::ranges::move(opened.files, std::back_inserter(files));
  }
  return files;
}

void report(const Fd& socket, const Result<std::vector<Fd>>& files) {
  if (!files) {
    const Error& error = files.error();
    ipc::send(socket.get(), {{.status = error.code}, ipc::text_bytes(error.message)}, 0);
    return;
  }
  std::vector<int> numbers;
  std::ranges::transform(*files, std::back_inserter(numbers), &Fd::get);
  ipc::send(socket.get(), {.descriptors = numbers}, 0);
}

}  // namespace

Result<> make_user_namespace() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  if (unshare(CLONE_NEWUSER) != 0) return fail_errno("cannot make a user namespace");
  TRY(write_setting("/proc/self/setgroups", "deny"));
  TRY(write_setting("/proc/self/uid_map", fmt::format("{0} {0} 1", user)));
  return write_setting("/proc/self/gid_map", fmt::format("{0} {0} 1", group));
}

Failure out_of_descriptors() {
  return fail(EMFILE,
              "--netns: the daemon has no descriptor left: raise `ulimit -Hn`, and start the "
              "fabric again");
}

Result<NamespaceMaker::Made> NamespaceMaker::make(const std::string& host_name, size_t interfaces) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return fail_errno("cannot make a socket");
  const Fd ours(ends[0]);
  Fd theirs(ends[1]);
  const pid_t child = TRY(fork_dependent());
  if (child == 0) {
    report(theirs, furnish(user_namespace_, host_name, interfaces));
    _exit(EXIT_SUCCESS);
  }
  theirs.reset();
  ipc::Incoming answer;
  const int unheard = ipc::receive_within(ours.get(), answer, kMakerTimeoutMs);
  const int status = reap(child, 0s);
  if (unheard == EMFILE) return out_of_descriptors();
  if (unheard != 0) {
    return fail(unheard, "the process that makes namespaces {}", describe_exit(status));
  }
  if (answer.header().status != 0)
    return fail(answer.header().status, "{}", ipc::text_of(answer.body()));
  if (answer.descriptors().size() != HostNamespaces::kCount + interfaces * TunFiles::kCount)
    return out_of_descriptors();

  Made made{.interfaces = std::vector<TunFiles>(interfaces)};
  auto next = answer.descriptors().begin();
  for (Fd& file : made.namespaces.files) file = std::move(*next++);
  for (TunFiles& interface : made.interfaces) {
    for (Fd& file : interface.files) file = std::move(*next++);
  }
  if (!user_namespace_) {
    const Fd& first = made.namespaces.files[HostNamespaces::kUser];
    user_namespace_.reset(fcntl(first.get(), F_DUPFD_CLOEXEC, 0));
    if (!user_namespace_) return fail_errno("cannot keep the user namespace");
  }
  return made;
}

}  // namespace uhca::daemon
