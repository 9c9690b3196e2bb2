// Chooses the ports on which the daemon runs OpenSM, and checks that they can manage the fabric.
#pragma once

#include "model/network/topology/subnets.h"
#include "software/backend.h"

namespace uhca::model {

// Finds the ports that --sm-node names. A name with no port means one port in each of its subnets.
Result<std::vector<PortId>> find_manager_ports(const Topology& topology,
                                               std::span<const std::string> names);

// This does the work of Backend::place_managers(). It prefers the `chosen` ports.
std::vector<software::ManagerPlace> place_managers(const Topology& topology,
                                                   const RoutedSubnets& routed,
                                                   std::span<const PortId> chosen,
                                                   const software::HostFilter& is_free);

// Refuses a fabric that OpenSM would never finish, and warns of the parts that would stay down.
Result<> check_management(const Topology& topology, std::span<const PortId> chosen,
                          const software::Options& options);

}  // namespace uhca::model
