#include "cli/run/sys_mount.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "base/child.h"
#include "cli/executable.h"
#include "daemon/netns/namespaces.h"

namespace uhca::cli {
namespace {

constexpr std::string_view kDevicesPath = "class/infiniband";
constexpr const char* kSysClasses = "/sys/class";
constexpr Duration kTrialPatience = 30s;

bool file_mentions(const std::string& path, std::string_view text) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::vector<char> block(1 << 18);
  // The blocks overlap, so that one of them has the whole text.
  for (off_t offset = 0;; offset += std::ssize(block) - std::ssize(text)) {
    const ssize_t length = pread(file.get(), block.data(), block.size(), offset);
    if (length > 0 && memmem(block.data(), length, text.data(), text.size()) != nullptr)
      return true;
    if (length < std::ssize(block)) return false;
  }
}

// Nothing can be added to sysfs, so a tmpfs covers /sys/class, and each class is mounted in it
// again.
Result<> cover_classes(const std::string& devices) {
  // Root needs no user namespace, and would lose by one.
  if (unshare(CLONE_NEWNS) != 0) {
    TRY(daemon::make_user_namespace());
    if (unshare(CLONE_NEWNS) != 0) return fail_errno("cannot make a mount namespace");
  }
  // Mounts that others make later still reach the program, and those below /sys reach nobody else.
  if (mount(nullptr, "/sys", nullptr, MS_REC | MS_SLAVE, nullptr) != 0)
    return fail_errno("cannot make /sys private");
  const Fd covered(open(kSysClasses, O_DIRECTORY | O_CLOEXEC));
  constexpr auto kFlags = MS_NOSUID | MS_NODEV | MS_NOEXEC;
  if (!covered || mount("uhca", kSysClasses, "tmpfs", kFlags, "mode=755") != 0)
    return fail_errno("cannot mount over {}", kSysClasses);

  const std::filesystem::path classes = kSysClasses;
  std::error_code error;
  for (std::filesystem::directory_iterator
           entry(fmt::format("/proc/self/fd/{}", covered.get()), error),
       end;
       entry != end; entry.increment(error)) {
    const std::filesystem::path place = classes / entry->path().filename();
    if (place.filename() == "infiniband") continue;
    if (mkdir(place.c_str(), 0755) != 0 ||
        mount(entry->path().c_str(), place.c_str(), nullptr, MS_BIND | MS_REC, nullptr) != 0) {
      return fail_errno("cannot mount {} again", place.native());
    }
  }
  if (error) return fail(error.value(), "cannot list {}: {}", kSysClasses, error.message());
  if (symlink(devices.c_str(), (classes / "infiniband").c_str()) != 0)
    return fail_errno("cannot make /sys/{}", kDevicesPath);
  return {};
}

// Nobody can leave a user namespace, and some systems give one but allow nothing in it. So a child
// goes first.
Result<> try_in_child(const std::string& devices) {
  const auto inherited = signal(SIGCHLD, SIG_DFL);  // If it is ignored, the status is lost.
  const Result<pid_t> child = fork_dependent();
  if (child == 0) {
    const Result<> covered = cover_classes(devices);
    _exit(covered ? 0 : covered.error().code);
  }
  const int status = child ? reap(*child, kTrialPatience) : 0;
  signal(SIGCHLD, inherited);
  if (!child) return Failure(child.error());
  if (status == 0) return {};
  errno = WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
  return fail_errno("a mount namespace is forbidden here");
}

}  // namespace

bool needs_sys_mount(const std::vector<std::string>& program) {
  const auto executable = Executable::of(program[0]);
  if (!executable || !(executable->is_static || executable->is_go)) return false;
  return std::ranges::any_of(program,
                             [](const auto& word) { return word.contains(kDevicesPath); }) ||
         file_mentions(executable->path, kDevicesPath);
}

Result<> mount_sys(const FabricHandle& fabric, u32 node) {
  const std::string sys = TRY(fabric.live_sys_path(node));
  const std::string devices = fmt::format("{}/{}", sys, kDevicesPath);
  if (const Result<> tried = try_in_child(devices); !tried) {
    return fail(
        tried.error().code,
        "{}; point the program at {} in place of /sys, as node_exporter's --path.sysfs does",
        tried.error().message, sys);
  }
  return cover_classes(devices);
}

}  // namespace uhca::cli
