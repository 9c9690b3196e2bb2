#pragma once

#include "daemon/fabric/options.h"
#include "daemon/server/runtime_directory.h"

namespace uhca::daemon {

// Forks the daemon, and returns its pid once it listens. The daemon ends on `uhca down`, on SIGTERM
// or when `lifeline` closes, and then removes `directory`. A daemon with no lifeline writes its
// standard error to the directory's log.
Result<pid_t> launch(Options options, RuntimeDirectory& directory, Fd lifeline);

}  // namespace uhca::daemon
