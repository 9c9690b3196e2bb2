// Tells the daemon which hosts' ports share a subnet, so that it can route IP between subnets.
#pragma once

#include "model/network/topology/topology.h"
#include "software/backend.h"

namespace uhca::model {

// Fills in Host::subnets, unless no host has two cables.
void number_host_subnets(const Topology& topology, std::span<software::Host> hosts);

}  // namespace uhca::model
