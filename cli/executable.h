// What can be learnt of a program from its file, before it runs.
#pragma once

#include <optional>
#include <string>

namespace uhca::cli {

// Returns the file that execvp would run for `name`, if there is one.
std::optional<std::string> find_executable(const std::string& name);

// The ELF file that the kernel loads for a program, which for a script is the interpreter.
struct Executable {
  // Gives nothing for a file that cannot be found or read, or has some other format.
  static std::optional<Executable> of(const std::string& name);

  std::string path;
  bool is_interpreter = false;
  bool is_static = false;  // No dynamic loader runs, so LD_PRELOAD has no effect.
  bool is_go = false;      // Go's runtime makes its own system calls.
  std::string loader;      // This is the dynamic loader that the file names, if any.
};

}  // namespace uhca::cli
