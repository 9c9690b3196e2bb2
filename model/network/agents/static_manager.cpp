#include "model/network/agents/static_manager.h"

#include <algorithm>
#include <set>

#include "ib/gid.h"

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

// We hear nothing of a cable that has neither end on this machine, and take it to work.
bool works(const Subnet& subnet, PortId id) {
  const Port& port = subnet[id];
  const Topology& topology = subnet.topology();
  return port.link_up() ||
         (port.peer && topology[id.node].elsewhere && topology[port.peer->node].elsewhere);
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
  std::vector<u16> lids;
  const auto add_lids = [&](const EndPort& end, u8 exit) {
    // A program may have set a port's LID by hand, to one that the tables do not reach.
    for (u16 lid = raw(end.lid); lid < last.linear.size() && end.owns(Lid{lid}); ++lid) {
      lids.push_back(lid);
      last.linear[lid] = exit;
    }
  };
  add_lids(last.end(0), 0);
  for (u8 exit = 1; exit <= last.port_count(); ++exit) {
    Port& port = last.ports[exit];
    if (!works(subnet, {NodeId{target}, exit}) || leads_to_switch(subnet, port)) continue;
    add_lids(subnet.end(*port.peer), exit);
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

Result<StaticManager> StaticManager::start(Subnet& subnet) {
  StaticManager manager(subnet);
  const std::vector<PortId> ends = manager.cabled_ends();
  for (const PortId id : ends) {
    if (const EndPort& end = subnet.end(id); end.lid != Lid{})
      manager.reserve(id, {end.lid, end.lmc});
  }
  if (!std::ranges::all_of(ends, [&](PortId id) { return manager.choose_address(id); })) {
    return fail(ENOSPC, "the fabric needs {} LIDs, and a subnet has {}", ends.size(),
                ib::kUnicastLids - 1);
  }
  manager.own_lid_ = Lid{manager.highest_taken_};
  manager.sweep();
  return manager;
}

std::vector<PortId> StaticManager::cabled_ends() const {
  std::vector<PortId> ends;
  for_each_port(*subnet_, [&](PortId id, const Port& port) {
    if (port.end != nullptr && (port.peer || id.number == 0)) ends.push_back(id);
  });
  std::ranges::stable_partition(ends, [](PortId id) { return id.number != 0; });
  return ends;
}

void StaticManager::reserve(PortId id, Address address) {
  addresses_[subnet_->end(id).guids[0]] = address;
  const u16 last = raw(address.lid) | ((1U << address.lmc) - 1);
  for (u16 lid = raw(address.lid); lid <= last; ++lid) {
    has_repeats_ |= taken_[lid];
    taken_[lid] = true;
  }
  highest_taken_ = std::max(highest_taken_, last);
}

// Returns false if the port has no address, and none is left.
bool StaticManager::choose_address(PortId id) {
  if (addresses_.contains(subnet_->end(id).guids[0])) return true;
  while (lowest_free_ < taken_.size() && taken_[lowest_free_]) ++lowest_free_;
  if (lowest_free_ == taken_.size()) return false;
  reserve(id, {Lid{lowest_free_}});
  return true;
}

// A new cable may have joined two subnets. Where they have one LID, the later port gives it up.
void StaticManager::settle_clashes() {
  for (const Members& members : find_subnets(subnet_->topology())) {
    std::set<u16> used;
    for (const auto& [id, hops] : members) {
      EndPort& end = subnet_->end(id);
      const auto known = addresses_.find(end.guids[0]);
      if (known == addresses_.end()) continue;
      bool clashes = false;
      for (u16 i = 0; i < 1U << known->second.lmc; ++i)
        clashes |= !used.insert(raw(known->second.lid) + i).second;
      if (!clashes) continue;
      addresses_.erase(known);
      end.sm_lid = {};
    }
  }
}

void StaticManager::assign_lids() {
  if (has_repeats_) settle_clashes();
  for (const PortId id : cabled_ends()) {
    EndPort& end = subnet_->end(id);
    if (end.sm_lid != Lid{} || !(*subnet_)[id.node].powered || !choose_address(id)) continue;
    const Address address = addresses_.at(end.guids[0]);
    end.lid = address.lid;
    end.lmc = address.lmc;
    end.sm_lid = own_lid_;
    subnet_->port_updated(id);
    subnet_->port_event(id, PortEvent::kLidChanged);
  }
}

void StaticManager::assign_prefixes() {
  if (routed_.empty()) return;
  for (const Members& members : find_subnets(subnet_->topology())) {
    const auto number = routed_.number_of(members);
    const u64 prefix = number ? ib::kFirstRoutedPrefix + *number : ib::kDefaultGidPrefix;
    for (const auto& [id, hops] : members) {
      const bool is_reached = (*subnet_)[id].link_up() || subnet_->topology()[id.node].elsewhere;
      if (!is_reached || std::exchange(subnet_->end(id).gid_prefix, prefix) == prefix) continue;
      subnet_->port_updated(id);
      subnet_->port_event(id, PortEvent::kGuidsChanged);
    }
  }
}

void StaticManager::sweep() {
  Subnet& subnet = *subnet_;
  assign_prefixes();
  assign_lids();
  stop_flooding();
  Trunks trunks(subnet.nodes().size());
  for_each_port(subnet, [&](PortId id, const Port& port) {
    Node& node = subnet[id.node];
    if (!node.is_switch || !node.powered) return;
    if (id.number == 0) {
      node.linear_top = highest_taken_;
      node.linear.assign(node.linear_top + 1, kNoRoute);
    } else if (works(subnet, id) && leads_to_switch(subnet, port)) {
      trunks[raw(id.node)].push_back({id.number, raw(port.peer->node)});
    }
  });
  std::vector<u32> distance(trunks.size(), kUnreached);
  for (u32 index = 0; index < trunks.size(); ++index) {
    const Node& node = subnet.nodes()[index];
    if (node.is_switch && node.powered) route_to(subnet, trunks, index, distance);
  }
  subnet.paths_changed();
  for_each_port(subnet, [&](PortId id, const Port& port) {
    if (port.link_up() && subnet.end(id).lid != Lid{}) subnet.set_state(id, ib::PortState::kActive);
  });
}

void StaticManager::stop_flooding() {
  for_each_port(*subnet_, [](PortId /*id*/, Port& port) { port.floods = false; });
  subnet_->groups_changed();
}

}  // namespace uhca::model
