#include "daemon/netns/namespaces.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/statvfs.h>

namespace uhca::daemon {
namespace {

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

// A container may have /proc/sys read-only, and a host that is no gateway works without all this.
void configure_network(bool forwards) {
  const auto set = [](std::string_view name, const std::string& value) {
    (void)write_setting(fmt::format("/proc/sys/net/{}", name).c_str(), value);
  };
  set("ipv4/ping_group_range", fmt::format("{0} {0}", getegid()));
  set("ipv6/conf/default/router_solicitations", "0");
  set("ipv6/conf/default/keep_addr_on_down", "1");
  // A new namespace would have the machine's values of these. A filter would drop a reply that
  // comes back through another gateway.
  set("ipv4/ip_forward", forwards ? "1" : "0");
  set("ipv4/conf/all/rp_filter", "0");
  set("ipv4/conf/default/rp_filter", "0");
  if (!forwards) return;
  set("ipv6/conf/all/forwarding", "1");
  // The kernel silently drops what it routes to an interface with no carrier. Without that route
  // the search for the host fails, and the sender is told.
  set("ipv4/conf/default/ignore_routes_with_linkdown", "1");
  set("ipv6/conf/default/ignore_routes_with_linkdown", "1");
  // That search is on the sender's own subnet, to which the sender must not be redirected.
  set("ipv4/conf/all/send_redirects", "0");
  set("ipv4/conf/default/send_redirects", "0");
}

// This runs in a child of the daemon's.
Result<std::vector<Fd>> furnish(const Fd& user_namespace, const std::string& host_name,
                                size_t interfaces, bool forwards) {
  if (const auto left = leave_namespaces(user_namespace); !left) return forbidden(left.error());
  if (sethostname(host_name.data(), host_name.size()) != 0)
    return forbidden(fail_errno("cannot set the host's name").error());
  TRY(RouteNetlink(TRY(RouteNetlink::open_socket(0))).bring_up(kLoopbackIndex));
  configure_network(forwards);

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

}  // namespace

Result<> make_user_namespace() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  if (unshare(CLONE_NEWUSER) != 0) return fail_errno("cannot make a user namespace");
  TRY(write_setting("/proc/self/setgroups", "deny"));
  TRY(write_setting("/proc/self/uid_map", fmt::format("{0} {0} 1", user)));
  return write_setting("/proc/self/gid_map", fmt::format("{0} {0} 1", group));
}

Result<> check_forwarding_allowed() {
  struct statvfs mounted{};
  if (statvfs("/proc/sys/net", &mounted) == 0 && (mounted.f_flag & ST_RDONLY) == 0) return {};
  return fail(EROFS,
              "it cannot forward IP between its subnets, since /proc/sys is read-only: Docker "
              "takes `--security-opt systempaths=unconfined`");
}

Result<NamespaceMaker::Made> NamespaceMaker::make(const std::string& host_name, size_t interfaces,
                                                  bool forwards) {
  const auto errand = [&] { return furnish(user_namespace_, host_name, interfaces, forwards); };
  auto files = TRY(open_in_child(HostNamespaces::kCount + interfaces * TunFiles::kCount, errand));
  Made made{.interfaces = std::vector<TunFiles>(interfaces)};
  auto next = files.begin();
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
