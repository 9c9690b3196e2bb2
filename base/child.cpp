#include "base/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

namespace uhca {

Result<Pipe> Pipe::create() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return fail_errno("cannot create a pipe");
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

Result<pid_t> fork_dependent() {
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) return fail_errno("cannot start a process");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(EXIT_FAILURE);
  }
  return child;
}

Error execute(const std::vector<std::string>& arguments) {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) {
    pointers.push_back(const_cast<char*>(argument.c_str()));
  }
  pointers.push_back(nullptr);
  execvp(pointers[0], pointers.data());
  Error error = fail_errno("cannot run {}", arguments[0]).error();
  // Debian keeps OpenSM and the diagnostics there, and gives only root that directory.
  if (error.code == ENOENT && !arguments[0].contains('/') && !arguments[0].empty() &&
      access(("/usr/sbin/" + arguments[0]).c_str(), X_OK) == 0) {
    error.message += "; it is in /usr/sbin, so add that to PATH";
  }
  return error;
}

int reap(pid_t child, Duration patience) {
  const auto deadline = Clock::now() + patience;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (Clock::now() >= deadline) {
      kill(child, SIGKILL);
      TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
      break;
    }
    usleep(1000);
  }
  return status;
}

std::string describe_exit(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  const char* name = sigabbrev_np(WTERMSIG(status));
  return name != nullptr ? fmt::format("was killed by SIG{}", name)
                         : fmt::format("was killed by signal {}", WTERMSIG(status));
}

}  // namespace uhca
