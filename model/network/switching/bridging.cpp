#include "model/network/switching/bridging.h"

#include <algorithm>

namespace uhca::model {
namespace {

// Each switch mixes in its own number, or all would choose alike and leave most ways unused.
u64 spread(NodeId a_switch, const Encapsulation& frame) {
  u64 mixed = u64{raw(a_switch)} << 8 | entropy_of(frame.flow);
  for (const u64 word : {number_of(frame.source), number_of(frame.destination), u64{0}}) {
    mixed = (mixed ^ mixed >> 31) * 0x9e37'79b9'7f4a'7c15 + word;
  }
  return mixed >> 32;
}

}  // namespace

void Bridging::learn(const Mac& source, PortId port) {
  const std::optional<PortId> before = port_of(source);
  if (before == port || is_group(source)) return;
  if (!learned_.contains(number_of(source)) && learned_.size() >= kMostLearnedStations) return;
  learned_[number_of(source)] = port;
  if (before) subnet_.paths_changed();
}

std::optional<PortId> Bridging::port_of(const Mac& station) const {
  if (const auto found = learned_.find(number_of(station)); found != learned_.end())
    return found->second;
  const std::vector<TopologyNode>& nodes = subnet_.topology().nodes;
  for (u32 index = owners_.empty() ? 0 : nodes.size(); index < nodes.size(); ++index) {
    if (nodes[index].kind == NodeKind::kSwitch || nodes[index].elsewhere) continue;
    for (u8 number = 1; number <= nodes[index].port_count(); ++number)
      owners_[number_of(nodes[index].ports[number].mac)] = {NodeId{index}, number};
  }
  const auto found = owners_.find(number_of(station));
  return found != owners_.end() ? std::optional(found->second) : std::nullopt;
}

Bridging::Knowledge& Bridging::knowledge() const {
  if (!knowledge_ || knowledge_->changes != subnet_.changes())
    knowledge_ = Knowledge{.changes = subnet_.changes()};
  return *knowledge_;
}

// Gives the far end of the port's cable, if the link is up and leads to a switch.
std::optional<PortId> Bridging::next_switch(PortId exit) const {
  const Port& port = subnet_[exit];
  return port.link_up() && subnet_[port.peer->node].is_switch ? port.peer : std::nullopt;
}

// Calls `visit(entry, from)` for each cable out of a switch that has been reached, nearest first.
// It returns true if the switch of `entry` is new.
template <class Visit>
void Bridging::search_from(NodeId a_switch, Visit visit) const {
  std::vector<NodeId> reached{a_switch};
  for (size_t i = 0; i < reached.size(); ++i) {
    for (u8 number = 1; number <= subnet_[reached[i]].port_count(); ++number) {
      const auto entry = next_switch({reached[i], number});
      if (entry && visit(*entry, reached[i])) reached.push_back(entry->node);
    }
  }
}

const Bridging::Distances& Bridging::distances_to(NodeId a_switch) const {
  Distances& distances = knowledge().distances[a_switch];
  if (!distances.try_emplace(a_switch, 0).second) return distances;
  search_from(a_switch, [&](PortId entry, NodeId from) {
    return distances.try_emplace(entry.node, distances.at(from) + 1).second;
  });
  return distances;
}

std::optional<u8> Bridging::exit_for(NodeId a_switch, const Encapsulation& frame) const {
  const auto station = port_of(frame.destination);
  const auto edge = station ? next_switch(*station) : std::nullopt;
  if (!edge) return std::nullopt;
  if (edge->node == a_switch) return edge->number;

  const Distances& distances = distances_to(edge->node);
  const auto own = distances.find(a_switch);
  if (own == distances.end()) return std::nullopt;
  std::array<u8, kMaxSwitchPorts> nearer;
  size_t count = 0;
  for (u8 number = 1; number <= subnet_[a_switch].port_count(); ++number) {
    const auto next = next_switch({a_switch, number});
    if (next && distances.at(next->node) < own->second) nearer[count++] = number;
  }
  return nearer[spread(a_switch, frame) % count];
}

bool Bridging::floods(PortId exit) const {
  const auto next = next_switch(exit);
  if (!next) return subnet_[exit].link_up();
  std::vector<u8>& rootward = knowledge().rootward;
  rootward.resize(subnet_.nodes().size());
  // The first switch that asks becomes the root of all that it reaches.
  constexpr u8 kRoot = kNoRoute;
  if (rootward[raw(exit.node)] == 0) {
    rootward[raw(exit.node)] = kRoot;
    search_from(exit.node, [&](PortId entry, NodeId /*from*/) {
      if (rootward[raw(entry.node)] != 0) return false;
      rootward[raw(entry.node)] = entry.number;
      return true;
    });
  }
  return rootward[raw(exit.node)] == exit.number || rootward[raw(next->node)] == next->number;
}

std::string Bridging::why_flooded(const Mac& station) const {
  const auto port = port_of(station);
  if (!port) return "no switch has heard from that MAC";
  return fmt::format(subnet_[*port].link_up() ? fmt::runtime("no way leads to {}")
                                              : fmt::runtime("the link of {} is down"),
                     subnet_.describe(*port));
}

Path Bridging::trace(const Flow& flow) const {
  const Encapsulation& frame = *flow.ethernet;
  Path path{.clean = true, .destination = flow.source};
  const auto fit = [&](PortId port) {
    path.mtu = std::min(path.mtu, subnet_[port].path_mtu());
    path.clean &= path.mtu != 0 && subnet_[port].foreign_adapter == nullptr;
  };
  fit(flow.source);
  if (frame.destination == frame.source) return path;

  const auto blocked = [&](PortId where, std::string_view cause) {
    path.clean = false;
    path.obstacle = fmt::format("packets for MAC {} die at {}: {}",
                                ib::to_string(frame.destination), subnet_.describe(where), cause);
    return std::move(path);
  };
  for (PortId exit = flow.source; path.exits.size() < kMostHops;) {
    const Port& port = subnet_[exit];
    if (!port.link_up()) return blocked(exit, drops::kLinkDown.cause);
    path.exits.push_back(exit);
    path.clean &= port.impairment == nullptr && port.remote == nullptr;
    path.destination = *port.peer;
    fit(path.destination);
    if (!subnet_[path.destination.node].is_switch) return path;
    const std::optional<u8> next = exit_for(path.destination.node, frame);
    if (!next) return blocked(path.destination, why_flooded(frame.destination));
    if (next == path.destination.number)
      return blocked(path.destination, "that MAC is the sender's own port's");
    exit = {path.destination.node, *next};
  }
  return blocked(path.destination, "the way is longer than any frame goes");
}

}  // namespace uhca::model
