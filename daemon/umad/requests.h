// The requests by which subnet managers, their tools and `uhca link` reach the daemon.
#pragma once

#include "daemon/daemon.h"

namespace uhca::daemon {

Result<> open_umad(Daemon& daemon, Request& request);
Result<> open_issm(Daemon& daemon, Request& request);
Result<> change_links(Daemon& daemon, Request& request);

}  // namespace uhca::daemon
