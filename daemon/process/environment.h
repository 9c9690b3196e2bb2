// The variables that load the provider and the shim into a program, and place it on a node.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "base/types.h"

namespace uhca::daemon {

struct Variable {
  std::string name;
  std::string value;
};

// What this process's environment already preloads is kept.
Result<std::vector<Variable>> node_environment(const std::string& runtime_directory, u32 node);

void apply(const std::vector<Variable>& variables);

// Beside the command in a build tree, or where `meson install` puts it under any prefix.
Result<std::string> library_directory();

}  // namespace uhca::daemon
