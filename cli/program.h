// Running the user's program as if uhca were not in between.
#pragma once

#include <functional>

#include "base/event_loop.h"
#include "daemon/server/environment.h"

namespace uhca::cli {

// Replaces this process, or exits with 127 or 126 as a shell would.
[[noreturn]] void become(const std::vector<std::string>& program,
                         const std::vector<daemon::Variable>& environment);

// A descriptor to serve while the program runs, until `ready` returns false.
struct Sideline {
  int fd = -1;
  std::function<bool()> ready;
};

// Runs the program as a child, passes signals on to it, and returns waitpid's status. Signals stay
// blocked afterwards, so that none interrupts the clearing up. `on_signal` hears of each one.
Result<int> supervise(const std::vector<std::string>& program,
                      const std::vector<daemon::Variable>& environment,
                      const std::vector<Sideline>& sidelines = {},
                      const std::function<void(int)>& on_signal = {});

// Runs a tool with no input, and returns its standard output, which is empty if it cannot run. It
// is killed once `patience` has run out.
Result<std::string> output_of(const std::vector<std::string>& tool, Duration patience);

std::string quoted_for_shell(std::string_view text);

// Returns the exit status within waitpid's, or dies of the same signal.
int pass_on(int wait_status);

}  // namespace uhca::cli
