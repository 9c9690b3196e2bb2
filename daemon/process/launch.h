// Starting the daemon, as a fork of the command line.
#pragma once

#include "daemon/options.h"
#include "daemon/process/runtime_directory.h"

namespace uhca::daemon {

// Returns the daemon's pid once it listens. It removes the directory when it ends, which is on
// `uhca down`, on SIGTERM, or at the end of file of `lifeline`. Without a lifeline, its standard
// error is the directory's log.
Result<pid_t> launch(Options options, RuntimeDirectory& directory, Fd lifeline);

}  // namespace uhca::daemon
