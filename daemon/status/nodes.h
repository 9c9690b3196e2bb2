// The nodes of a software fabric, or this machine with its real cards.
#pragma once

#include "daemon/daemon.h"
#include "daemon/status/report.h"

namespace uhca::status {

u32 count_nodes(daemon::Daemon& daemon);

// Traffic is as of the last collect_traffic().
Node describe_node(daemon::Daemon& daemon, u32 index);
void collect_traffic(daemon::Daemon& daemon);

SubnetManager find_subnet_manager(daemon::Daemon& daemon);

}  // namespace uhca::status
