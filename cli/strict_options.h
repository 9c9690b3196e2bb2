// --strict and --strict-ignore, which `run` and `up` share.
#pragma once

#include "cli/command.h"
#include "daemon/server/environment.h"
#include "ipc/strict.h"

namespace uhca::cli {

struct StrictOptions {
  std::string seed;
  std::string ignored;

  void declare(Parser& parser);
  // A given seed replaces that of `inherited`, and given kinds are ignored as well as its own.
  Result<std::optional<ipc::StrictSettings>> resolve(
      std::optional<ipc::StrictSettings> inherited = {}) const;

  bool operator==(const StrictOptions&) const = default;
};

// Adds the variables that make a program strict, if there are settings.
void add_variables(const std::optional<ipc::StrictSettings>& settings,
                   std::vector<daemon::Variable>& environment);

}  // namespace uhca::cli
