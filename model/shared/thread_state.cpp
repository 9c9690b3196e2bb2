#include "model/shared/thread_state.h"

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <string_view>

#include "model/shared/raw_memory.h"

namespace uhca::model {

ThreadState state_of(pid_t process, pid_t thread) {
  std::array<char, 256> text;
  std::snprintf(text.data(), text.size(), "/proc/%d/task/%d/stat", process, thread);
  const std::string_view line = read_short_file(text.data(), text);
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
