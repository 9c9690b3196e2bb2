#include "cli/mpi/keeper.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/text.h"
#include "cli/program.h"

namespace uhca::cli {
namespace {

constexpr Duration kEndPatience = 10s;

// The children of each process that dies become ours, so this goes on until there are none. A pid
// cannot pass to another process before we have reaped its owner.
void end_descendants() {
  const auto deadline = Clock::now() + kEndPatience;
  for (pid_t reaped = 0; reaped >= 0; reaped = waitpid(-1, nullptr, WNOHANG)) {
    if (reaped != 0) continue;
    if (Clock::now() > deadline) return;
    const std::string children = read_text_file("/proc/thread-self/children").value_or("");
    for (std::string_view rest = children; !rest.empty();) {
      // The /proc that is mounted may be another PID namespace's, so waitpid confirms each number.
      const auto child = parse_number<pid_t>(take_until(rest, " "));
      if (child && waitpid(*child, nullptr, WNOHANG) == 0) kill(*child, SIGKILL);
    }
    std::this_thread::sleep_for(1ms);
  }
}

}  // namespace

Result<int> keep(const MpiJob& job, const std::vector<std::string>& launcher) {
  if (launcher.empty()) return fail(EINVAL, "{} needs a launcher", MpiJob::kKeeper);
  // If uhca is killed, the launcher is passed this signal, and ends the job.
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  int interruption = 0;
  const auto status = supervise(launcher, {{"TMPDIR", job.directory()}}, {}, [&](int number) {
    if (number == SIGINT || number == SIGTERM) interruption = number;
  });
  end_descendants();
  job.remove();
  // MPICH's launcher may exit with 0 when it has ended the job for a signal.
  return pass_on(status == 0 ? W_EXITCODE(0, interruption) : TRY(status));
}

}  // namespace uhca::cli
