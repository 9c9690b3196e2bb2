#include "daemon/netns/entry.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/text.h"
#include "daemon/server/runtime_directory.h"
#include "daemon/sysfs/file_tree.h"

namespace uhca::daemon {
namespace {

// This is RFC 6724's table, which puts IPv4 before a unique local address. By glibc's own, a client
// would take a name's IPv6 address, on which most RDMA servers do not listen.
constexpr std::string_view kPrecedences =
    "precedence ::1/128 50\n"
    "precedence ::/0 40\n"
    "precedence ::ffff:0:0/96 35\n"
    "precedence fc00::/7 3";

// A program that is not root loses its capabilities at exec. It needs the first of these for an
// inner `uhca run`, and with the others it can change and watch its host's network. They count only
// inside the user namespace.
Result<> keep_capabilities() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  if (syscall(SYS_capget, &header, sets.data()) != 0) return fail_errno("cannot get capabilities");
  for (const int capability : {CAP_SYS_ADMIN, CAP_NET_ADMIN, CAP_NET_RAW}) {
    sets[0].inheritable |= CAP_TO_MASK(capability);
    if (syscall(SYS_capset, &header, sets.data()) != 0 ||
        prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0) != 0) {
      return fail_errno("cannot keep a capability in the host's namespaces");
    }
  }
  return {};
}

Result<> join(const HostNamespaces& host) {
  const auto join_one = [&host](HostNamespaces::Kind kind) {
    return setns(host.files[kind].get(), 0) == 0;
  };
  // Root, and a process that is on another host already, need not change their user namespace.
  if (!join_one(HostNamespaces::kNetwork)) {
    if (!join_one(HostNamespaces::kUser) || !join_one(HostNamespaces::kNetwork)) {
      return fail(EPERM,
                  "cannot enter the host's namespaces: under --netns only root and the fabric's "
                  "owner can run programs, and not from a container, with capabilities dropped, "
                  "or from a host of a fabric that was started apart from this one");
    }
    TRY(keep_capabilities());
  }
  return join_one(HostNamespaces::kUts) ? Result<>() : fail_errno("cannot take the host's name");
}

// Another source, such as systemd-resolved, would answer from the machine's own /etc/hosts.
std::string with_hosts_from_files(std::string_view switches) {
  std::string text;
  while (!switches.empty()) {
    const std::string_view line = take_until(switches, "\n");
    if (!line.starts_with("hosts")) text += fmt::format("{}\n", line);
  }
  return text + "hosts: files";
}

bool bind_over(const std::string& source, const std::string& target) {
  return mount(source.c_str(), target.c_str(), nullptr, MS_BIND, nullptr) == 0;
}

// A mount of sysfs lists the interfaces of whoever made it. We take just those from a new one, so
// that all else below /sys stays. A container that hides parts of /sys refuses the mount.
void show_own_interfaces() {
  const std::string listing = "/sys/class/net";
  constexpr auto kFlags = MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC;
  if (mount("sysfs", listing.c_str(), "sysfs", kFlags, nullptr) != 0) return;
  if (!bind_over(listing + "/devices/virtual/net", "/sys/devices/virtual/net") ||
      !bind_over(listing + "/class/net", listing)) {
    umount2(listing.c_str(), MNT_DETACH);
  }
}

}  // namespace

Result<> write_resolver_files(const std::string& runtime_directory, std::string_view hosts) {
  FileTree files = TRY(FileTree::create(runtime_directory + "/" + kEtcDirectoryName));
  files.put("hosts", std::string(hosts) + read_text_file("/etc/hosts").value_or(""));
  files.put("gai.conf", kPrecedences);
  files.put("nsswitch.conf",
            with_hosts_from_files(read_text_file("/etc/nsswitch.conf").value_or("")));
  return files.check();
}

Result<> enter(const HostNamespaces& host, const std::string& runtime_directory) {
  TRY(join(host));
  // Mounts that others make later still reach the program, and ours reach nobody.
  if (unshare(CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0) {
    Error error = fail_errno("--netns: cannot make a mount namespace for /etc/hosts").error();
    error.message += "; Docker takes `--security-opt apparmor=unconfined`";
    return Failure(std::move(error));
  }
  const std::string ours = runtime_directory + "/" + kEtcDirectoryName;
  if (!bind_over(ours + "/hosts", "/etc/hosts"))
    return fail_errno("--netns: cannot put the hosts' names in place of /etc/hosts");
  // Not every machine has these, nor a caching daemon that would answer for the machine.
  for (const char* file : {"/gai.conf", "/nsswitch.conf"})
    bind_over(ours + file, std::string("/etc") + file);
  bind_over("/dev/null", "/var/run/nscd/socket");
  show_own_interfaces();
  return {};
}

}  // namespace uhca::daemon
