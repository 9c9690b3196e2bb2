// What each MPI must be told, so that it has a rank on each host and sends over the fabric.
#pragma once

#include "cli/mpi/find_launcher.h"
#include "cli/mpi/job.h"

namespace uhca::cli {

struct MpiLaunch {
  MpiLauncher launcher;
  std::vector<std::string> options;  // These are the user's, for the launcher.
  u32 ranks = 0;
  bool has_namespaces = false;  // Each host has a network namespace of its own.
  bool is_ethernet = false;
  bool is_strict = false;

  // Sets the MPI's variables in this process's environment, and returns the launcher's command
  // line. The launcher is to run on a host of the fabric.
  std::vector<std::string> prepare(const MpiJob& job) const;
};

}  // namespace uhca::cli
