// A host's default addresses follow from its number, and not from its subnet. So where hosts join
// several subnets, a prefix does not say where an address is, and each host needs routes.
#pragma once

#include <vector>

#include "daemon/ip/socket_address.h"
#include "ipc/addresses.h"
#include "software/backend.h"

namespace uhca::daemon {

struct IpRoute {
  InterfaceAddress network;
  std::optional<SocketAddress> gateway;
};

struct HostRoutes {
  bool forwards = false;
  // The Nth list is for ibN. The route to a gateway comes before the routes through it.
  std::array<std::vector<IpRoute>, ipc::kMostInterfaces> by_interface;
};

// Gives the host at `index` a route to each default address that a chain of hosts leads to, across
// the fewest gateways. It gives none if all those hosts have ib0 in one subnet.
HostRoutes plan_host_routes(std::span<const software::Host> hosts, size_t index);

}  // namespace uhca::daemon
