// The topologies that need no file.
#include "model/network/topology/topology.h"

namespace uhca::model {
namespace {

// Adds `count` nodes named after `stem`, and returns the index of the first.
u32 add_nodes(Topology& topology, NodeKind kind, const char* stem, u32 count, u32 ports) {
  const auto first = static_cast<u32>(topology.nodes.size());
  for (u32 i = 0; i < count; ++i) {
    const std::string name = fmt::format("{}{}", stem, i);
    topology.nodes.push_back({.kind = kind, .name = name, .label = name});
    topology.nodes.back().ports.resize(ports + 1);
  }
  return first;
}

void add_cable(Topology& topology, u32 a, u32 a_port, u32 b, u32 b_port) {
  topology.nodes[a].ports[a_port].peer = PortId{NodeId{b}, static_cast<u8>(b_port)};
  topology.nodes[b].ports[b_port].peer = PortId{NodeId{a}, static_cast<u8>(a_port)};
}

}  // namespace

Topology default_topology() {
  Topology topology;
  add_nodes(topology, NodeKind::kHost, "host", 2, 1);
  const u32 hub = add_nodes(topology, NodeKind::kSwitch, "switch", 1, 8);
  add_cable(topology, 0, 1, hub, 1);
  add_cable(topology, 1, 1, hub, 2);
  topology.fill_identities();
  return topology;
}

Result<Topology> fat_tree(u32 ports, u32 levels) {
  if (ports < 2 || ports > kMaxSwitchPorts || ports % 2 != 0) {
    return fail(EINVAL, "a fat tree's switches have an even number of ports from 2 to {}, not {}",
                kMaxSwitchPorts, ports);
  }
  if (levels != 2 && levels != 3)
    return fail(EINVAL, "a fat tree has 2 or 3 levels, not {}", levels);
  const u32 half = ports / 2;
  const u32 leaves = levels == 2 ? ports : ports * half;
  const u32 spines = levels == 2 ? half : leaves;
  const u32 cores = levels == 2 ? 0 : half * half;
  if (const u32 nodes = leaves * half + leaves + spines + cores; nodes > kMaxNodes) {
    return fail(E2BIG, "fat-tree:{},{} has {} nodes, and the limit is {}", ports, levels, nodes,
                kMaxNodes);
  }

  Topology topology;
  add_nodes(topology, NodeKind::kHost, "host", leaves * half, 1);
  const u32 leaf0 = add_nodes(topology, NodeKind::kSwitch, "leaf", leaves, ports);
  const u32 spine0 = add_nodes(topology, NodeKind::kSwitch, "spine", spines, ports);
  const u32 core0 = add_nodes(topology, NodeKind::kSwitch, "core", cores, ports);
  for (u32 leaf = 0; leaf < leaves; ++leaf) {
    const u32 pod = leaf / half;
    const u32 place = leaf % half;
    for (u32 i = 0; i < half; ++i) {
      const u32 uplink = half + i + 1;
      add_cable(topology, leaf * half + i, 1, leaf0 + leaf, i + 1);
      if (levels == 2) {
        add_cable(topology, leaf0 + leaf, uplink, spine0 + i, leaf + 1);
      } else {
        add_cable(topology, leaf0 + leaf, uplink, spine0 + pod * half + i, place + 1);
        add_cable(topology, spine0 + leaf, uplink, core0 + place * half + i, pod + 1);
      }
    }
  }
  topology.fill_identities();
  return topology;
}

}  // namespace uhca::model
