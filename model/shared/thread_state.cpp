#include "model/shared/thread_state.h"

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "model/shared/raw_memory.h"

namespace uhca::model {
namespace {

// After `unshare --pid` with no new mount, a number in /proc means some other process.
bool proc_has_our_pids() {
  std::array<char, 16> own{};
  return syscall(SYS_readlinkat, AT_FDCWD, "/proc/self", own.data(), own.size() - 1) > 0 &&
         std::strtol(own.data(), nullptr, 10) == getpid();
}

}  // namespace

ThreadState state_of(pid_t process, pid_t thread) {
  std::array<char, 256> text;
  std::snprintf(text.data(), text.size(), "/proc/%d/task/%d/stat", process, thread);
  const std::string_view line = proc_has_our_pids() ? read_short_file(text.data(), text) : "";
  if (line.empty()) {
    const bool gone = tgkill(process, thread, 0) != 0 && errno != EPERM;
    return gone ? ThreadState::kHalted : ThreadState::kUnknown;
  }
  // The state follows the command name, which is in parentheses and may contain any.
  const std::string_view state = line.substr(std::min(line.rfind(')') + 2, line.size()), 1);
  if (state == "R" || state == "D") return ThreadState::kBusy;
  return state == "S" ? ThreadState::kAsleep : ThreadState::kHalted;
}

}  // namespace uhca::model
