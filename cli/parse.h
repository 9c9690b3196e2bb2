#pragma once

#include <span>

#include "cli/command.h"

namespace uhca::cli {

// Fills in the options of the command that the arguments name, and returns it. Returns nullptr
// after printing the help or the version.
Result<Command*> parse(std::span<const std::unique_ptr<Command>> commands,
                       std::span<char*> arguments);

}  // namespace uhca::cli
