#include "model/network/topology/subnets.h"

#include <algorithm>
#include <bitset>

namespace uhca::model {
namespace {

class SubnetSearch {
 public:
  SubnetSearch(const Topology& topology, CableFilter counts)
      : topology_(topology), counts_(std::move(counts)), seen_(topology.nodes.size()) {}

  bool is_cabled(PortId id) const {
    return topology_[id.node].ports[id.number].peer && counts_(id);
  }

  // Returns nothing if an earlier call has met the port.
  Members spread_from(PortId first) {
    Members members;
    const auto meet = [&](PortId id, u32 hops) {
      if (topology_[id.node].kind == NodeKind::kSwitch) id.number = 0;
      if (seen_[raw(id.node)][id.number]) return;
      seen_[raw(id.node)][id.number] = true;
      members.push_back({id, hops});
    };
    meet(first, 0);
    for (size_t i = 0; i < members.size(); ++i) {
      const auto [id, hops] = members[i];
      const TopologyNode& node = topology_[id.node];
      const u8 last = id.number == 0 ? node.port_count() : id.number;
      for (u8 exit = id.number; exit <= last; ++exit) {
        if (is_cabled({id.node, exit})) meet(*node.ports[exit].peer, hops + 1);
      }
    }
    return members;
  }

 private:
  const Topology& topology_;
  CableFilter counts_;
  std::vector<std::bitset<kMaxSwitchPorts + 1>> seen_;
};

}  // namespace

Members subnet_of(const Topology& topology, PortId first) {
  return SubnetSearch(topology, any_cable).spread_from(first);
}

std::vector<Members> find_subnets(const Topology& topology, const CableFilter& counts) {
  SubnetSearch search(topology, counts);
  std::vector<Members> subnets;
  const auto start_at = [&](NodeId id) {
    for (u8 number = 1; number <= topology[id].port_count(); ++number) {
      if (topology[id].kind != NodeKind::kSwitch && !search.is_cabled({id, number})) continue;
      Members members = search.spread_from({id, number});
      if (!members.empty()) subnets.push_back(std::move(members));
    }
  };
  start_at(topology.first_host());
  for (const bool hosts_only : {true, false}) {
    for (u32 index = 0; index < topology.nodes.size(); ++index) {
      if (!hosts_only || topology.nodes[index].runs_programs()) start_at(NodeId{index});
    }
  }
  return subnets;
}

RoutedSubnets::RoutedSubnets(const Topology& topology) {
  if (std::ranges::count(topology.nodes, NodeKind::kRouter, &TopologyNode::kind) == 0) return;
  // Unlike find_subnets(), this order is the same on every machine of a fabric.
  std::vector<Members> subnets = find_subnets(topology);
  for (Members& members : subnets) std::ranges::sort(members, {}, &Member::port);
  std::ranges::sort(subnets, {}, [](const Members& members) { return members.front().port; });
  std::vector<bool> is_routed(subnets.size());
  std::map<NodeId, size_t> first_subnets;
  for (size_t index = 0; index < subnets.size(); ++index) {
    for (const auto& [id, hops] : subnets[index]) {
      if (topology[id.node].kind != NodeKind::kRouter) continue;
      const size_t first = first_subnets.try_emplace(id.node, index).first->second;
      if (first != index) is_routed[first] = is_routed[index] = true;
    }
  }
  u32 number = 0;
  for (size_t index = 0; index < subnets.size(); ++index) {
    if (!is_routed[index]) continue;
    for (const auto& [id, hops] : subnets[index]) {
      if (topology[id.node].kind != NodeKind::kHost) numbers_[id] = number;
    }
    ++number;
  }
}

std::optional<u32> RoutedSubnets::number_of(const Members& subnet) const {
  for (const auto& [id, hops] : subnet) {
    if (const auto found = numbers_.find(id); found != numbers_.end()) return found->second;
  }
  return std::nullopt;
}

}  // namespace uhca::model
