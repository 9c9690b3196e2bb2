#include "model/backend/placement.h"

#include <algorithm>
#include <set>

#include "model/network/switching/forwarding.h"
#include "model/network/topology/subnets.h"

namespace uhca::model {
namespace {

// Each OpenSM is a process with a dozen threads. The largest clusters have eight rails.
constexpr size_t kMostManagedSubnets = 32;
// SMInfo has four bits for a priority, and each manager of a subnet gets its own.
constexpr size_t kMostManagersOfASubnet = 16;

bool has_member(const Members& subnet, PortId port) {
  return std::ranges::find(subnet, port, &Member::port) != subnet.end();
}

std::string name_of(const Topology& topology, PortId port) {
  const std::string& name = topology[port.node].name;
  return port.number == 0 ? name : fmt::format("{}:{}", name, port.number);
}

// Returns the ports that run a subnet's managers, with the master first.
std::vector<PortId> managers_of(const Topology& topology, const Members& subnet,
                                std::span<const PortId> chosen,
                                const software::HostFilter& is_free) {
  const auto can_manage = [&](PortId port) {
    const TopologyNode& node = topology[port.node];
    return node.runs_programs() && !node.elsewhere && is_free(raw(port.node));
  };
  std::vector<PortId> ports;
  for (const PortId port : chosen) {
    if (can_manage(port) && has_member(subnet, port)) ports.push_back(port);
  }
  if (!ports.empty()) return ports;
  if (can_manage(subnet.front().port)) return {subnet.front().port};
  for (const auto& [port, hops] : subnet) {
    if (can_manage(port) && (ports.empty() || port < ports[0])) ports = {port};
  }
  return ports;
}

std::vector<software::KeptLid> kept_lids(const Topology& topology, const Members& subnet) {
  std::vector<software::KeptLid> lids;
  for (const auto& [id, hops] : subnet) {
    const TopologyPort& port = topology[id.node].ports[id.number];
    if (port.lid != Lid{}) lids.push_back({port.guid, port.lid, port.lmc, id.number == 0});
  }
  return lids;
}

// Says what a directed route from `port` cannot reach, if there is anything.
std::optional<std::string> beyond_hop_limit(const Topology& topology, PortId port) {
  const Member farthest = subnet_of(topology, port).back();
  if (farthest.hops <= kMostDirectedHops) return std::nullopt;
  return fmt::format("\"{}\" is {} hops from \"{}\", and directed routes have a limit of {} hops",
                     topology[farthest.port.node].name, farthest.hops, topology[port.node].name,
                     kMostDirectedHops);
}

// OpenSM gives one LMC to all hosts, and to the switches either the same or none.
Result<> check_lmc(const Topology& topology, const Members& subnet) {
  std::optional<std::pair<PortId, u8>> first;
  for (const auto& [id, hops] : subnet) {
    const TopologyPort& port = topology[id.node].ports[id.number];
    if (port.lid == Lid{} || (id.number == 0 && port.lmc == 0)) continue;
    if (!first) first = {id, port.lmc};
    if (port.lmc == first->second) continue;
    return fail(EINVAL,
                "--keep-lids: {} has LMC {} and {} has LMC {}, but OpenSM gives a subnet one LMC: "
                "use --sm static",
                name_of(topology, first->first), first->second, name_of(topology, id), port.lmc);
  }
  return {};
}

Result<> check_opensm(const Topology& topology, const Members& subnet,
                      std::span<const PortId> managers) {
  if (managers.size() > kMostManagersOfASubnet)
    return fail(EINVAL, "--sm-node: a subnet has at most {} managers", kMostManagersOfASubnet);
  for (const PortId port : managers) {
    if (const auto beyond = beyond_hop_limit(topology, port)) {
      return fail(EINVAL,
                  "OpenSM cannot discover the subnet: {}. Name a host nearer the middle with "
                  "--sm-node, or use --sm static",
                  *beyond);
    }
  }
  return check_lmc(topology, subnet);
}

// A host's ib0 and ib1 are in two IP networks. Says where one subnet has some of each.
std::optional<std::string> mixed_interfaces(const Topology& topology, const Members& subnet) {
  std::optional<PortId> ib0;
  std::optional<PortId> ib1;
  std::set<PortId> ports;
  for (const Member& member : subnet) ports.insert(member.port);
  for (const PortId port : ports) {
    const TopologyNode& node = topology[port.node];
    if (!node.runs_programs()) continue;
    if (port.number == 1 || !node.ports[1].peer) {
      ib0 = ib0.value_or(port);
    } else if (!ports.contains({port.node, 1})) {
      ib1 = ib1.value_or(port);
    }
  }
  if (!ib0 || !ib1) return std::nullopt;
  return fmt::format(
      "{} is ib0 in a subnet where {} is ib1, so their default IP addresses do not "
      "reach each other: use --netns, which routes between them, or give that subnet a network "
      "with --addresses",
      name_of(topology, *ib0), name_of(topology, *ib1));
}

std::string and_others(size_t count) {
  return count > 1 ? fmt::format(" (and {} more like it)", count - 1) : "";
}

}  // namespace

Result<std::vector<PortId>> find_manager_ports(const Topology& topology,
                                               std::span<const std::string> names) {
  std::vector<PortId> ports;
  for (const std::string& name : names) {
    const auto whole = topology.find_node(name);
    const auto single = topology.find_port(name);
    if (!whole && !single) return fail(EINVAL, "--sm-node: {}", single.error().message);
    const NodeId id = whole ? *whole : single->node;
    if (!topology[id].runs_programs()) {
      return fail(EINVAL, "--sm-node: \"{}\" is {}, so OpenSM cannot run on it", name,
                  topology[id].aggregates ? "a switch's aggregation node" : "not a host");
    }
    Members managed;
    for (u8 number = 1; number <= topology[id].port_count(); ++number) {
      const PortId port{id, number};
      if (!whole && port != *single) continue;
      if (!topology[id].ports[number].peer || has_member(managed, port)) continue;
      managed = subnet_of(topology, port);
      if (std::ranges::count(ports, port) == 0) ports.push_back(port);
    }
    if (managed.empty()) return fail(EINVAL, "--sm-node: \"{}\" has no cable", name);
  }
  return ports;
}

std::vector<software::ManagerPlace> place_managers(const Topology& topology,
                                                   const RoutedSubnets& routed,
                                                   std::span<const PortId> chosen,
                                                   const software::HostFilter& is_free) {
  std::vector<software::ManagerPlace> places;
  size_t managed = 0;
  for (const Members& subnet : find_subnets(topology)) {
    const std::vector<PortId> ports = managers_of(topology, subnet, chosen, is_free);
    if (!ports.empty() && ++managed > kMostManagedSubnets) break;
    for (size_t i = 0; i < ports.size(); ++i) {
      const auto [node, number] = ports[i];
      places.push_back(
          {.node = raw(node),
           .port = number,
           .guid = topology[node].ports[number].guid,
           .stands_by = i > 0,
           .priority = ports.size() > 1 ? std::optional<u8>(ports.size() - 1 - i) : std::nullopt,
           .lids = kept_lids(topology, subnet),
           .routed_subnet = routed.number_of(subnet)});
    }
  }
  std::ranges::stable_partition(places, std::not_fn(&software::ManagerPlace::stands_by));
  return places;
}

Result<> check_management(const Topology& topology, std::span<const PortId> chosen,
                          const software::Options& options) {
  const std::vector<Members> subnets = find_subnets(topology);
  std::vector<PortId> hostless;
  std::vector<PortId> surplus;
  size_t managed = 0;
  for (const Members& subnet : subnets) {
    const PortId first = subnet.front().port;
    if (!topology[first.node].runs_programs()) {
      hostless.push_back(first);
    } else if (options.runs_opensm) {
      const auto managers = managers_of(topology, subnet, chosen, [](u32) { return true; });
      if (!managers.empty() && ++managed > kMostManagedSubnets) {
        surplus.push_back(first);
      } else {
        TRY(check_opensm(topology, subnet, managers));
      }
    } else if (subnet.back().hops > kMostDirectedHops) {
      options.warn(*beyond_hop_limit(topology, first) +
                   ", so neither ibnetdiscover nor a subnet manager will find it from there" +
                   (subnet.back().hops > kMostHops
                        ? fmt::format("; no packet makes more than {} hops", kMostHops)
                        : ""));
    }
  }
  for (size_t i = 0; !options.routes_ip && subnets.size() > 1 && i < subnets.size(); ++i) {
    if (const auto mixed = mixed_interfaces(topology, subnets[i])) options.warn(*mixed);
  }
  if (!hostless.empty()) {
    options.warn(fmt::format("no cable leads from a host to the subnet of \"{}\"{}, so {}",
                             topology[hostless[0].node].name, and_others(hostless.size()),
                             options.runs_opensm ? "OpenSM cannot reach it and it stays down"
                                                 : "no program can reach it"));
  }
  if (!surplus.empty()) {
    options.warn(fmt::format(
        "OpenSM runs on at most {} subnets, so that of {}{} stays in Init: use --sm static",
        kMostManagedSubnets, name_of(topology, surplus[0]), and_others(surplus.size())));
  }
  return {};
}

}  // namespace uhca::model
