#include "model/network/reach.h"

namespace uhca::model {

// A subnet manager runs on its host's first port with a link, and no host passes SMPs on.
BringUp bring_up(const Subnet& subnet, NodeId from) {
  BringUp progress;
  std::vector<bool> seen(subnet.nodes().size());
  std::vector<PortId> exits;
  const auto visit = [&](NodeId id) {
    if (seen[raw(id)] || subnet.topology()[id].elsewhere) return;
    seen[raw(id)] = true;
    const Node& node = subnet[id];
    ++progress.nodes;
    progress.nodes_seen += node.discovered ? 1 : 0;
    for (u8 number = 1; number <= node.port_count(); ++number) {
      const bool onward = node.is_switch || exits.empty();
      if (onward && node.ports[number].link_up()) exits.push_back({id, number});
    }
  };
  const auto count = [&](PortId id) {
    ++progress.total;
    progress.active += subnet[id].state == ib::PortState::kActive ? 1 : 0;
  };
  visit(from);
  for (size_t i = 0; i < exits.size(); ++i) {
    const PortId peer = *subnet[exits[i]].peer;
    count(exits[i]);
    if (!subnet[peer.node].is_switch && peer != exits[0]) count(peer);
    visit(peer.node);
  }
  return progress;
}

}  // namespace uhca::model
