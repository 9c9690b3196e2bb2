// A few variables load the provider and the shim into a program, and place it on a node.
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

// The result keeps whatever else this process's environment preloads.
Result<std::vector<Variable>> node_environment(const std::string& runtime_directory, u32 node);

void apply(const std::vector<Variable>& variables);

// Finds uhca's libraries: beside the command in a build tree, or where `meson install` put them.
Result<std::string> library_directory();

}  // namespace uhca::daemon
