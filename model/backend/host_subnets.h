// Lists a topology's hosts for the daemon.
#pragma once

#include "model/network/topology/topology.h"
#include "software/backend.h"

namespace uhca::model {

// Host::subnets is filled in only if the daemon `routes_ip`.
std::vector<software::Host> list_hosts(const Topology& topology, bool routes_ip);

}  // namespace uhca::model
