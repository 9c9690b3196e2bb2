#include "model/network/reach.h"

#include <algorithm>

namespace uhca::model {

BringUp bring_up(const Subnet& subnet, std::span<const PortId> managers) {
  BringUp progress;
  std::vector<bool> seen(subnet.nodes().size());
  std::vector<PortId> exits;
  const auto count = [&](PortId id) {
    ++progress.total;
    progress.active += subnet[id].state == ib::PortState::kActive ? 1 : 0;
  };
  const auto visit = [&](NodeId id) {
    if (seen[raw(id)] || subnet.topology()[id].elsewhere) return;
    seen[raw(id)] = true;
    const Node& node = subnet[id];
    ++progress.nodes;
    progress.nodes_seen += node.discovered ? 1 : 0;
    if (node.has_enhanced_port0) count({id, 0});
    // No host passes SMPs on.
    for (u8 number = 1; node.is_switch && number <= node.port_count(); ++number) {
      if (node.ports[number].link_up()) exits.push_back({id, number});
    }
  };
  for (const PortId port : managers) {
    visit(port.node);
    if (subnet[port].link_up()) exits.push_back(port);
  }
  for (size_t i = 0; i < exits.size(); ++i) {
    const PortId peer = *subnet[exits[i]].peer;
    count(exits[i]);
    if (!subnet[peer.node].is_switch && std::ranges::count(managers, peer) == 0) count(peer);
    visit(peer.node);
  }
  return progress;
}

BringUp bring_up(const Subnet& subnet, NodeId host) {
  std::vector<PortId> ports;
  for (u8 number = 1; number <= subnet[host].port_count(); ++number)
    ports.push_back({host, number});
  return bring_up(subnet, ports);
}

}  // namespace uhca::model
