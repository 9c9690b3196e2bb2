#include "cli/impact/network.h"

namespace uhca::impact {

Network::Network(const std::vector<status::Node>& nodes, const Tables& tables,
                 std::span<const ipc::Part> failing) {
  add_cables(nodes);
  for (const ipc::Part& part : failing) {
    for (u32 number = 1; const u32 cable : cable_at[part.node]) {
      if (cable != kNone && (part.port == 0 || part.port == number)) cables[cable].failing = true;
      ++number;
    }
  }

  std::vector<u32> switch_of(nodes.size(), kNone);
  for (u32 node = 0; node < nodes.size(); ++node) {
    if (nodes[node].kind != "switch") continue;
    switch_of[node] = add_switch(node, nodes[node].ports.size(), tables[node]);
  }
  for (Switch& each : switches) {
    for (const status::Port& port : nodes[each.node].ports) {
      if (!port.peer) continue;
      const u32 index = each.first_exit + port.number - 1;
      const Exit& exit = exits[index] = {{each.node, port.number},
                                         cable_at[each.node][port.number - 1],
                                         switch_of[port.peer->node]};
      if (exit.next != kNone && cables[exit.cable].up) each.trunks.push_back(index);
    }
  }
  add_hosts(nodes, switch_of);
  group_hosts();
}

void Network::add_cables(const std::vector<status::Node>& nodes) {
  for (const status::Node& node : nodes) cable_at.emplace_back(node.ports.size(), kNone);
  for (u32 node = 0; node < nodes.size(); ++node) {
    for (const status::Port& port : nodes[node].ports) {
      u32& cable = cable_at[node][port.number - 1];
      if (!port.peer || cable != kNone) continue;
      const status::Port& far = nodes[port.peer->node].ports[port.peer->port - 1];
      cable = cable_at[port.peer->node][far.number - 1] = cables.size();
      cables.push_back({.first = {node, port.number},
                        .second = *port.peer,
                        .up = port.state != "down" && far.state != "down",
                        .active = port.active() && far.active()});
    }
  }
}

u32 Network::add_switch(u32 node, u32 port_count, ConstBytes table) {
  switches.push_back({node, static_cast<u32>(exits.size()), port_count, table});
  exits.resize(exits.size() + port_count);
  return switches.size() - 1;
}

void Network::add_hosts(const std::vector<status::Node>& nodes, const std::vector<u32>& switch_of) {
  std::map<u32, u32> imaginary;  // The key is the cable.
  for (u32 node = 0; node < nodes.size(); ++node) {
    if (!is_host(nodes[node])) continue;
    Host& host = hosts.emplace_back(Host{node});
    for (const status::Port& port : nodes[node].ports) {
      const u32 cable = cable_at[node][port.number - 1];
      if (cable == kNone || !cables[cable].up) continue;
      u32 a_switch = switch_of[port.peer->node];
      u32 number = port.peer->port;
      if (is_host(nodes[port.peer->node])) {
        if (!imaginary.contains(cable)) imaginary[cable] = add_switch(kNone, 1, {});
        a_switch = imaginary[cable];
        number = 1;
        exits[switches[a_switch].first_exit].cable = cable;
      }
      if (a_switch == kNone) continue;
      host.ports.push_back(
          {cable, a_switch, switches[a_switch].first_exit + number - 1, port.lid, 1U << port.lmc});
    }
  }
}

void Network::group_hosts() {
  std::map<std::vector<Group::Entry>, u32> known;
  for (u32 index = 0; index < hosts.size(); ++index) {
    std::vector<Group::Entry> entries;
    for (const HostPort& port : hosts[index].ports) {
      entries.push_back({port.a_switch, cables[port.cable].active, cables[port.cable].failing});
    }
    const auto [found, is_new] = known.try_emplace(entries, groups.size());
    if (is_new) groups.push_back({entries});
    hosts[index].group = found->second;
    groups[found->second].hosts.push_back(index);
  }
}

}  // namespace uhca::impact
