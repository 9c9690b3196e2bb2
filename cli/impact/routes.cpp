#include "cli/impact/routes.h"

#include <ranges>

#include "cli/impact/route_tree.h"

namespace uhca::impact {
namespace {

// Adds up the routes one destination at a time, with each group of hosts as one source.
class RouteCounter {
 public:
  explicit RouteCounter(const Network& network)
      : network_(network),
        routes_{.load = std::vector<u64>(network.exits.size()),
                .turns = Turns(network.exits.size()),
                .pairs_by_switch = std::vector<u64>(network.switches.size()),
                .pairs_by_cable = std::vector<u64>(network.cables.size())},
        flows_(network.switches.size()),
        switch_walks_(network.switches.size()),
        cable_walks_(network.cables.size()) {
    for (const Group& group : network.groups) reached_.emplace_back(group.entries.size());
  }

  Routes count() && {
    for (destination_ = 0; destination_ < network_.hosts.size(); ++destination_) {
      grow_trees();
      for (const RouteTree& tree : trees_) add_tree(tree);
      Unreached unreached{destination_};
      for (u32 group = 0; group < network_.groups.size(); ++group) add_pairs(group, unreached);
      if (unreached.sources != 0) routes_.unreached.push_back(unreached);
    }
    add_first_cables();
    return std::move(routes_);
  }

 private:
  struct Flow {
    u32 routes = 0;
    u32 sole_routes = 0;  // These are the only routes of their pairs.
  };

  bool has_destination(u32 group) const { return network_.hosts[destination_].group == group; }
  u32 sources_in(u32 group) const {
    return network_.groups[group].hosts.size() - (has_destination(group) ? 1 : 0);
  }
  bool has_one_route(const Group& group) const {
    return trees_.size() == 1 && group.entries.size() == 1;
  }

  void grow_trees() {
    size_t count = 0;
    for (const HostPort& port : network_.hosts[destination_].ports) {
      if (port.lid == 0 || !network_.cables[port.cable].active) continue;
      for (u32 offset = 0; offset < port.lid_count; ++offset, ++count) {
        if (count == storage_.size()) storage_.emplace_back(network_);
        storage_[count].grow(port, port.lid + offset);
      }
    }
    trees_ = std::span(storage_).first(count);
  }

  // Lets the routes flow from the tree's leaves to its root.
  void add_tree(const RouteTree& tree) {
    for (u32 index = 0; index < network_.groups.size(); ++index) {
      const Group& group = network_.groups[index];
      for (const Group::Entry& entry : group.entries) {
        if (!entry.active || !tree[entry.a_switch].arrives()) continue;
        flows_[entry.a_switch].routes += sources_in(index);
        if (has_one_route(group)) flows_[entry.a_switch].sole_routes += sources_in(index);
      }
    }
    for (const u32 at : tree.switches() | std::views::reverse) {
      const Flow flow = std::exchange(flows_[at], {});
      if (flow.routes == 0) continue;
      const RouteTree::Step& step = tree[at];
      routes_.load[step.exit] += flow.routes;
      routes_.pairs_by_switch[at] += flow.sole_routes;
      routes_.pairs_by_cable[network_.exits[step.exit].cable] += flow.sole_routes;
      if (step.next == kNone) continue;
      flows_[step.next].routes += flow.routes;
      flows_[step.next].sole_routes += flow.sole_routes;
      if (const RouteTree::Step& onward = tree[step.next]; onward.next != kNone) {
        routes_.turns[step.exit].set(onward.exit - network_.switches[step.next].first_exit);
      }
    }
  }

  // Judges the pairs from the hosts of one group to the destination.
  void add_pairs(u32 index, Unreached& unreached) {
    const Group& group = network_.groups[index];
    const u32 sources = sources_in(index);
    if (sources == 0) return;
    bool arrives = false;
    bool disturbed = false;
    bool loops = false;
    u32 last_switch = kNone;
    ++walk_;
    for (size_t slot = 0; slot < group.entries.size(); ++slot) {
      const Group::Entry& entry = group.entries[slot];
      if (!entry.active) continue;
      bool port_reaches = false;
      for (const RouteTree& tree : trees_) {
        const RouteTree::Step& step = tree[entry.a_switch];
        loops |= step.fate == RouteTree::Fate::kLoops;
        if (last_switch == kNone) last_switch = step.last;
        if (!step.arrives()) continue;
        port_reaches = true;
        disturbed |= entry.failing || step.crosses_failure;
        if (!has_one_route(group)) walk(tree, entry.a_switch, sources);
      }
      if (port_reaches) note_first_cable(index, slot);
      arrives |= port_reaches;
    }
    if (disturbed) routes_.disturbed += sources;
    if (loops) routes_.looping += sources;
    if (arrives) return;
    if (unreached.sources == 0) {
      unreached.first_source = group.hosts[group.hosts[0] == destination_ ? 1 : 0];
      unreached.last_switch = last_switch;
    }
    unreached.sources += sources;
  }

  // Where a pair has several routes, a part that more than one of them crosses must count the pair
  // once. So each part remembers the last walk that counted it.
  void walk(const RouteTree& tree, u32 start, u32 pairs) {
    for (u32 at = start; at != kNone; at = tree[at].next) {
      const u32 cable = network_.exits[tree[at].exit].cable;
      if (std::exchange(switch_walks_[at], walk_) != walk_) routes_.pairs_by_switch[at] += pairs;
      if (std::exchange(cable_walks_[cable], walk_) != walk_) {
        routes_.pairs_by_cable[cable] += pairs;
      }
    }
  }

  // A route's first cable is the source's own, which is no switch's exit. Between hosts that are
  // cabled back to back it is also the last, and has been counted as that.
  void note_first_cable(u32 group, size_t slot) {
    if (network_.switches[network_.groups[group].entries[slot].a_switch].imaginary()) return;
    ++reached_[group][slot];
    // The group's count will go to each of its hosts, but the destination sends nothing to itself.
    if (has_destination(group)) {
      --routes_.pairs_by_cable[network_.hosts[destination_].ports[slot].cable];
    }
  }

  void add_first_cables() {
    for (const Host& host : network_.hosts) {
      for (size_t slot = 0; slot < host.ports.size(); ++slot) {
        routes_.pairs_by_cable[host.ports[slot].cable] += reached_[host.group][slot];
      }
    }
  }

  const Network& network_;
  Routes routes_;
  u32 destination_ = 0;
  std::vector<RouteTree> storage_;
  std::span<const RouteTree> trees_;       // The destination has one for each of its LIDs.
  std::vector<Flow> flows_;                // The index is the switch.
  std::vector<std::vector<u32>> reached_;  // Each entry of each group reaches this many hosts.
  u64 walk_ = 0;
  std::vector<u64> switch_walks_;
  std::vector<u64> cable_walks_;
};

}  // namespace

Routes follow_routes(const Network& network) { return RouteCounter(network).count(); }

}  // namespace uhca::impact
