#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "cli/parse.h"

namespace uhca::cli {
namespace {

// If one of the three is closed, a descriptor of ours would take its number.
void occupy_standard_descriptors() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR | O_CLOEXEC);
  }
}

Result<int> run_command_line(std::span<char*> arguments) {
  occupy_standard_descriptors();
  if (auto status = run_mpi_helper(arguments)) return *status;
  const std::array commands{
      make_run_command(),      make_mpirun_command(), make_up_command(),     make_down_command(),
      make_env_command(),      make_status_command(), make_health_command(), make_impact_command(),
      make_link_command(),     make_node_command(),   make_vm_command(),     make_doctor_command(),
      make_selftest_command(),
  };
  Command* command = TRY(parse(commands, arguments));
  return command != nullptr ? command->run() : 0;
}

}  // namespace

void report(std::string_view message) {
  std::fputs(fmt::format("uhca: {}\n", message).c_str(), stderr);
}

}  // namespace uhca::cli

int main(int argc, char** argv) {
  const auto status = uhca::cli::run_command_line({argv, static_cast<size_t>(argc)});
  if (!status) uhca::cli::report(status.error().message);
  return status.value_or(uhca::cli::kFailureStatus);
}
