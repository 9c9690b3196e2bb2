#include "model/network/remote/outside.h"

#include <algorithm>
#include <set>

#include "model/network/topology/subnets.h"

namespace uhca::model {
namespace {

TopologyPort& port_in(Topology& topology, PortId id) {
  return topology.nodes[raw(id.node)].ports[id.number];
}

// These are in the order of the hosts, and of each host's ports.
std::vector<PortId> cabled_host_ports(const Topology& topology) {
  std::vector<PortId> ports;
  for (u32 index = 0; index < topology.nodes.size(); ++index) {
    const TopologyNode& node = topology.nodes[index];
    if (!node.runs_programs() || node.elsewhere) continue;
    for (u8 number = 1; number <= node.port_count(); ++number) {
      if (node.ports[number].peer) ports.push_back({NodeId{index}, number});
    }
  }
  return ports;
}

void cut_cables_to_other_machines(Topology& topology) {
  for (TopologyNode& node : topology.nodes) {
    for (TopologyPort& port : node.ports) {
      if (port.peer && node.elsewhere != topology[port.peer->node].elsewhere) port.peer.reset();
    }
  }
}

// Finds or makes a free port that `host` reaches.
Result<PortId> free_port_near(Topology& topology, PortId host) {
  const std::optional<PortId> peer = port_in(topology, host).peer;
  if (!peer) return host;
  TopologyNode& near = topology.nodes[raw(peer->node)];
  if (near.kind != NodeKind::kSwitch) {
    return fail(EINVAL,
                "--dpdk: {} is cabled straight to {}, which leaves no port for the uplink: put a "
                "switch between them",
                topology[host.node].name, near.name);
  }
  u8 number = 1;
  while (number <= near.port_count() && near.ports[number].peer) ++number;
  if (number > kMaxSwitchPorts) {
    return fail(EINVAL, "--dpdk: all {} ports of {} have cables: free one for the uplink",
                kMaxSwitchPorts, near.name);
  }
  if (number > near.port_count()) near.ports.emplace_back();
  near.ports[number].rate = near.ports[peer->number].rate;
  return PortId{peer->node, number};
}

Result<> check_reach(const Topology& topology, std::span<const PortId> host_ports,
                     const std::function<void(std::string_view)>& warn) {
  const PortId uplink = *find_uplink(topology);
  std::set<PortId> reached;
  for (const Member& member : subnet_of(topology, *topology[uplink.node].ports[uplink.number].peer))
    reached.insert(member.port);
  const std::string& owner = topology[uplink.node].name;
  bool has_warned = false;
  for (size_t i = 0; i < host_ports.size(); ++i) {
    const auto [host, number] = host_ports[i];
    if (reached.contains(host_ports[i])) continue;
    if (i == 0 || host_ports[i - 1].node != host) {
      return fail(EINVAL,
                  "--dpdk: {} cannot reach the uplink at {}:{}, since no switch of this machine "
                  "joins them: have --local name the switches between them, or fewer hosts",
                  topology[host].name, owner, uplink.number);
    }
    if (std::exchange(has_warned, true)) continue;
    warn(fmt::format("the uplink is at {}:{}, so {}:{} and ports like it reach no other machine",
                     owner, uplink.number, topology[host].name, number));
  }
  return {};
}

}  // namespace

Result<> add_outside(Topology& topology, const std::function<void(std::string_view)>& warn) {
  const NodeId first = topology.first_host();
  if (topology[first].elsewhere)
    return fail(EINVAL, "--local names no host, and a real Ethernet needs none of our switches");
  const std::vector<PortId> host_ports = cabled_host_ports(topology);
  cut_cables_to_other_machines(topology);
  const PortId near =
      TRY(free_port_near(topology, host_ports.empty() ? PortId{first, 1} : host_ports.front()));

  std::string name = "outside";
  while (std::ranges::count(topology.nodes, name, &TopologyNode::name) != 0) name += '_';
  const PortId far{NodeId{static_cast<u32>(topology.nodes.size())}, 1};
  port_in(topology, near).peer = far;
  const TopologyPort port{.peer = near, .rate = port_in(topology, near).rate};
  topology.nodes.push_back({.name = name, .label = name, .ports = {{}, port}, .elsewhere = true});
  topology.fill_identities();
  return check_reach(topology, host_ports, warn);
}

// On Ethernet, other machines' nodes come only with an uplink.
std::optional<PortId> find_uplink(const Topology& topology) {
  const TopologyNode& last = topology.nodes.back();
  return topology.is_ethernet && last.elsewhere ? last.ports[1].peer : std::nullopt;
}

}  // namespace uhca::model
