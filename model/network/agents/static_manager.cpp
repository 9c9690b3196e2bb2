#include "model/network/agents/static_manager.h"

#include <algorithm>

namespace uhca::model {
namespace {

struct Trunk {
  u8 exit;
  u32 neighbor;
};

// This lists, for each node, its working links to other switches.
using Trunks = std::vector<std::vector<Trunk>>;

constexpr u32 kUnreached = ~0U;

template <class Action>
void for_each_port(Subnet& subnet, Action action) {
  for (u32 index = 0; index < subnet.nodes().size(); ++index) {
    for (size_t number = 0; number < subnet.nodes()[index].ports.size(); ++number) {
      const PortId id{NodeId{index}, static_cast<u8>(number)};
      action(id, subnet[id]);
    }
  }
}

bool leads_to_switch(const Subnet& subnet, const Port& port) {
  return subnet[port.peer->node].is_switch;
}

// Returns the switches that `root` reaches, nearest first, and sets their distances.
std::vector<u32> spread(const Trunks& trunks, u32 root, std::vector<u32>& distance) {
  std::vector<u32> order{root};
  distance[root] = 0;
  for (size_t i = 0; i < order.size(); ++i) {
    for (const Trunk& trunk : trunks[order[i]]) {
      if (distance[trunk.neighbor] != kUnreached) continue;
      distance[trunk.neighbor] = distance[order[i]] + 1;
      order.push_back(trunk.neighbor);
    }
  }
  return order;
}

// Routes the LIDs of one switch and of the hosts on it. The first switch of each connected part is
// the root of that part's multicast tree.
void route_to(Subnet& subnet, const Trunks& trunks, u32 target, std::vector<u32>& distance) {
  Node& last = subnet.nodes()[target];
  std::vector<u16> lids{raw(last.end(0).lid)};
  last.linear[lids[0]] = 0;
  for (u8 exit = 1; exit <= last.port_count(); ++exit) {
    Port& port = last.ports[exit];
    if (!port.link_up() || leads_to_switch(subnet, port)) continue;
    lids.push_back(raw(subnet.end(*port.peer).lid));
    last.linear[lids.back()] = exit;
    port.floods = true;
  }

  const std::vector<u32> order = spread(trunks, target, distance);
  const bool is_root = std::ranges::min(order) == target;
  std::vector<u8> exits;
  for (const u32 index : std::span(order).subspan(1)) {
    exits.clear();
    for (const Trunk& trunk : trunks[index]) {
      if (distance[trunk.neighbor] < distance[index]) exits.push_back(trunk.exit);
    }
    Node& node = subnet.nodes()[index];
    for (const u16 lid : lids) node.linear[lid] = exits[(lid + index) % exits.size()];
    if (is_root) node.ports[exits[0]].floods = subnet[*node.ports[exits[0]].peer].floods = true;
  }
  for (const u32 index : order) distance[index] = kUnreached;
}

}  // namespace

Result<> assign_lids(Subnet& subnet) {
  std::vector<PortId> ends;
  for_each_port(subnet, [&](PortId id, const Port& port) {
    if (port.end != nullptr && (port.peer || id.number == 0)) ends.push_back(id);
  });
  if (ends.size() >= ib::kUnicastLids) {
    return fail(ENOSPC, "the fabric needs {} LIDs, and a subnet has {}", ends.size(),
                ib::kUnicastLids - 1);
  }
  std::ranges::stable_partition(ends, [](PortId id) { return id.number != 0; });
  for (size_t i = 0; i < ends.size(); ++i) {
    EndPort& end = subnet.end(ends[i]);
    end.lid = static_cast<Lid>(i + 1);
    end.sm_lid = static_cast<Lid>(ends.size());
    subnet[ends[i].node].linear_top = ends.size();
    subnet.port_updated(ends[i]);
    subnet.port_event(ends[i], PortEvent::kLidChanged);
  }
  return {};
}

void route_and_activate(Subnet& subnet) {
  stop_flooding(subnet);
  Trunks trunks(subnet.nodes().size());
  for_each_port(subnet, [&](PortId id, const Port& port) {
    Node& node = subnet[id.node];
    if (!node.is_switch) return;
    if (id.number == 0) {
      node.linear.assign(node.linear_top + 1, kNoRoute);
    } else if (port.link_up() && leads_to_switch(subnet, port)) {
      trunks[raw(id.node)].push_back({id.number, raw(port.peer->node)});
    }
  });
  std::vector<u32> distance(trunks.size(), kUnreached);
  for (u32 index = 0; index < trunks.size(); ++index) {
    if (subnet.nodes()[index].is_switch) route_to(subnet, trunks, index, distance);
  }
  subnet.paths_changed();
  for_each_port(subnet, [&](PortId id, const Port& port) {
    if (port.link_up()) subnet.set_state(id, ib::PortState::kActive);
  });
}

void stop_flooding(Subnet& subnet) {
  for_each_port(subnet, [](PortId /*id*/, Port& port) { port.floods = false; });
}

}  // namespace uhca::model
