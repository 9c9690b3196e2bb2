// A subcommand of `uhca`. To add one, implement Command in a file of its own, and list its maker
// below and in main.cpp.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"

namespace uhca::cli {

// A name without dashes is a positional argument. A target's initial value is its default.
class Parser {
 public:
  virtual void flag(const char* name, bool& target, const char* help) = 0;
  virtual void option(const char* name, const char* value_name, std::string& target,
                      const char* help) = 0;
  // The target gets `implied` if the option comes with no value.
  virtual void optional_value(const char* name, const char* value_name, const char* implied,
                              std::string& target, const char* help) = 0;
  virtual void list(const char* name, const char* value_name, std::vector<std::string>& target,
                    const char* help) = 0;
  virtual void choice(const char* name, std::vector<std::string> choices, std::string& target,
                      const char* help) = 0;
  // Requires `-- CMD...`.
  virtual void program(std::vector<std::string>& target) = 0;

 protected:
  ~Parser() = default;
};

class Command {
 public:
  Command(const char* name, const char* summary) : name(name), summary(summary) {}
  virtual ~Command() = default;

  virtual void declare(Parser& /*parser*/) {}

  // Returns the exit status. An Error is printed, and gives kFailureStatus.
  virtual Result<int> run() = 0;

  const char* const name;
  const char* const summary;
};

// As env and timeout have it, so that uhca's own failure differs from most programs'.
inline constexpr int kFailureStatus = 125;

// Prints "uhca: message" on standard error.
void report(std::string_view message);

std::unique_ptr<Command> make_run_command();
std::unique_ptr<Command> make_mpirun_command();
std::unique_ptr<Command> make_up_command();
std::unique_ptr<Command> make_down_command();
std::unique_ptr<Command> make_env_command();
std::unique_ptr<Command> make_status_command();
std::unique_ptr<Command> make_health_command();
std::unique_ptr<Command> make_impact_command();
std::unique_ptr<Command> make_link_command();
std::unique_ptr<Command> make_node_command();
std::unique_ptr<Command> make_vm_command();
std::unique_ptr<Command> make_doctor_command();
std::unique_ptr<Command> make_selftest_command();

// `uhca mpirun` runs this program again under other names, as its helpers. Returns a helper's exit
// status, or nothing if the first argument is no such name.
std::optional<Result<int>> run_mpi_helper(std::span<char*> arguments);

}  // namespace uhca::cli
