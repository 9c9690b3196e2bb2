#pragma once

#include "daemon/daemon.h"

namespace uhca::daemon {

// Puts a host's card into a virtual machine, for as long as the connection stays open.
Result<> lend_card(Daemon& daemon, Request& request);

}  // namespace uhca::daemon
