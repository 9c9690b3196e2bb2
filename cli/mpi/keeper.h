// The keeper stands between `uhca mpirun` and the launcher. It adopts the launcher's daemons, which
// detach themselves, and so can end the whole job even if uhca or the launcher is killed.
#pragma once

#include "cli/mpi/job.h"

namespace uhca::cli {

// Runs the launcher, and then removes the job's processes and directory. Ends as the launcher did.
Result<int> keep(const MpiJob& job, const std::vector<std::string>& launcher);

}  // namespace uhca::cli
