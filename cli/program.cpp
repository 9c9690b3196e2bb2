#include "cli/program.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>

#include "base/child.h"
#include "base/text.h"
#include "cli/command.h"

namespace uhca::cli {
namespace {

constexpr int kCannotExecuteStatus = 126;
constexpr int kNotFoundStatus = 127;

// Job control stops and continues the whole process group, uhca with the program.
sigset_t forwarded_signals() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int number : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT}) sigdelset(&signals, number);
  return signals;
}

// A terminal signals the whole group, so the program has that signal already; but a hang-up goes to
// the session's leader alone.
bool needs_forwarding(const signalfd_siginfo& info, pid_t child) {
  if (info.ssi_code == SI_KERNEL) return info.ssi_signo == SIGHUP && getsid(0) == getpid();
  const auto sender = static_cast<pid_t>(info.ssi_pid);
  return info.ssi_signo != SIGCHLD && sender != child && sender != getpid();
}

}  // namespace

void become(const std::vector<std::string>& program,
            const std::vector<daemon::Variable>& environment) {
  daemon::apply(environment);
  const Error error = execute(program);
  report(error.message);
  _exit(error.code == ENOENT ? kNotFoundStatus : kCannotExecuteStatus);
}

Result<int> supervise(const std::vector<std::string>& program,
                      const std::vector<daemon::Variable>& environment,
                      const std::vector<Sideline>& sidelines,
                      const std::function<void(int)>& on_signal) {
  const sigset_t forwarded = forwarded_signals();
  sigset_t inherited_mask;
  sigprocmask(SIG_BLOCK, &forwarded, &inherited_mask);
  const auto inherited_action = signal(SIGCHLD, SIG_DFL);  // if ignored, the status would be lost
  const Fd signals(signalfd(-1, &forwarded, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals) return fail_errno("cannot catch signals");

  const pid_t child = TRY(fork_dependent());
  if (child == 0) {
    signal(SIGCHLD, inherited_action);
    sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
    become(program, environment);
  }

  std::vector watched{pollfd{.fd = signals.get(), .events = POLLIN}};
  for (const Sideline& sideline : sidelines) watched.push_back({sideline.fd, POLLIN});
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (poll(watched.data(), watched.size(), -1) <= 0) continue;
    for (signalfd_siginfo info{}; read(signals.get(), &info, sizeof info) == sizeof info;) {
      const auto number = static_cast<int>(info.ssi_signo);
      if (needs_forwarding(info, child)) kill(child, number);
      if (on_signal) on_signal(number);
    }
    for (size_t index = 1; index < watched.size(); ++index) {
      if (watched[index].revents != 0 && !sidelines[index - 1].ready()) watched[index].fd = -1;
    }
  }
  return status;
}

Result<std::string> output_of(const std::vector<std::string>& tool, Duration patience) {
  const Fd output(memfd_create("output", MFD_CLOEXEC));
  const Fd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  if (!output || !null) return fail_errno("cannot run {}", tool[0]);
  const pid_t child = TRY(fork_dependent());
  if (child == 0) {
    dup2(null.get(), STDIN_FILENO);
    dup2(output.get(), STDOUT_FILENO);
    dup2(null.get(), STDERR_FILENO);
    execute(tool);
    _exit(EXIT_FAILURE);
  }
  reap(child, patience);
  return read_text_file(fmt::format("/proc/self/fd/{}", output.get()));
}

std::string quoted_for_shell(std::string_view text) {
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

int pass_on(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return WEXITSTATUS(wait_status);
  const int number = WTERMSIG(wait_status);
  prctl(PR_SET_DUMPABLE, 0);  // the core that matters is the program's
  signal(number, SIG_DFL);
  sigset_t just_it;
  sigemptyset(&just_it);
  sigaddset(&just_it, number);
  sigprocmask(SIG_UNBLOCK, &just_it, nullptr);
  raise(number);
  return 128 + number;  // a container's first process cannot be killed so
}

}  // namespace uhca::cli
