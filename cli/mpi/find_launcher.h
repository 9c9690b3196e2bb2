// Choosing the `mpirun` that goes with a program. Under another MPI's launcher, each rank would
// take itself for a job of one.
#pragma once

#include <string>

#include "base/result.h"
#include "base/types.h"

namespace uhca::cli {

struct MpiLauncher {
  enum class Kind : u8 {
    kOrte,   // Open MPI before 5
    kPrrte,  // Open MPI 5 and later
    kHydra,  // MPICH
  };

  // Asks the launcher for its --version.
  static Result<MpiLauncher> named(const std::string& command);
  // Finds the launcher of the MPI library that `program` links, or else `mpirun` on the PATH.
  static Result<MpiLauncher> for_program(const std::string& program);

  std::string command;
  Kind kind = Kind::kOrte;
};

}  // namespace uhca::cli
