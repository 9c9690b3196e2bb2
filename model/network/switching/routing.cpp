#include "model/network/switching/routing.h"

#include <algorithm>
#include <unordered_set>

#include "ib/gid.h"

namespace uhca::model {
namespace {

bool is_router(const Subnet& subnet, NodeId node) {
  return subnet.topology()[node].kind == NodeKind::kRouter;
}

}  // namespace

bool Routing::has_gid(PortId port, const Gid& gid) const {
  const EndPort& end = subnet_.end(port);
  return (prefix_of(gid) == end.gid_prefix || prefix_of(gid) == kDefaultGidPrefix) &&
         guid_of(gid) != Guid{} && std::ranges::count(end.guids, guid_of(gid)) != 0;
}

bool Routing::is_in_transit(PortId entry, const Grh& grh) const {
  if (!is_router(subnet_, entry.node)) return false;
  const auto owner = owner_of(grh.destination);
  return !owner || owner->node != entry.node;
}

std::vector<PortId> Routing::active_ports(NodeId router) const {
  std::vector<PortId> ports;
  for (u8 number = 1; number <= subnet_[router].port_count(); ++number) {
    const Port& port = subnet_[router].ports[number];
    if (port.state == ib::PortState::kActive && !is_link_local(port.end->gid_prefix))
      ports.push_back({router, number});
  }
  return ports;
}

Routing::Knowledge& Routing::knowledge() const {
  if (knowledge_ && knowledge_->changes == subnet_.changes()) return *knowledge_;
  knowledge_ = Knowledge{.changes = subnet_.changes()};
  for (u32 index = 0; index < subnet_.nodes().size(); ++index) {
    if (!is_router(subnet_, NodeId{index})) continue;
    for (const PortId port : active_ports(NodeId{index}))
      knowledge_->routers_by_prefix[subnet_.end(port).gid_prefix].push_back(port);
  }
  return *knowledge_;
}

std::optional<PortId> Routing::owner_of(const Gid& gid) const {
  const auto known = [&] {
    const auto found = owners_.find(guid_of(gid));
    const bool holds = found != owners_.end() && has_gid(found->second, gid);
    return holds ? std::optional(found->second) : std::nullopt;
  };
  if (const auto owner = known()) return owner;
  if (std::exchange(knowledge().has_all_owners, true)) return std::nullopt;
  owners_.clear();
  for (u32 index = 0; index < subnet_.nodes().size(); ++index) {
    const Node& node = subnet_.nodes()[index];
    for (u8 number = 0; number <= node.port_count(); ++number) {
      if (node.ports[number].end == nullptr) continue;
      for (const Guid guid : node.end(number).guids) {
        if (guid != Guid{}) owners_[guid] = {NodeId{index}, number};
      }
    }
  }
  return known();
}

const Routing::Distances& Routing::distances_to(u64 prefix) const {
  static const Distances nobody;
  Knowledge& known = knowledge();
  if (!known.routers_by_prefix.contains(prefix)) return nobody;
  Distances& distances = known.distances_by_prefix[prefix];
  if (!distances.empty()) return distances;

  std::vector<std::pair<u64, u32>> subnets{{prefix, 0}};
  std::unordered_set<u64> seen{prefix};
  for (size_t i = 0; i < subnets.size(); ++i) {
    const auto [next, distance] = subnets[i];
    for (const PortId near : known.routers_by_prefix.at(next)) {
      if (!distances.try_emplace(near.node, distance).second) continue;
      for (const PortId far : active_ports(near.node)) {
        const u64 further = subnet_.end(far).gid_prefix;
        if (seen.insert(further).second) subnets.emplace_back(further, distance + 1);
      }
    }
  }
  return distances;
}

std::optional<PortId> Routing::router_towards(PortId port, const Gid& gid) const {
  const Distances& distances = distances_to(prefix_of(gid));
  const auto& routers = knowledge().routers_by_prefix;
  const auto neighbours = routers.find(subnet_.end(port).gid_prefix);
  if (neighbours == routers.end() || !distances.contains(neighbours->second.front().node))
    return std::nullopt;
  return std::ranges::min(neighbours->second, {},
                          [&](PortId router) { return distances.at(router.node); });
}

const Drop* Routing::route(NodeId router, const Grh& grh, NextHop& hop) const {
  const u64 prefix = prefix_of(grh.destination);
  if (is_link_local(prefix) || is_link_local(prefix_of(grh.source))) return &drops::kLinkLocal;
  if (grh.hop_limit <= 1) return &drops::kOutOfHops;
  const Distances& distances = distances_to(prefix);
  const auto own = distances.find(router);
  if (own == distances.end()) return &drops::kUnknownPrefix;

  for (const PortId exit : active_ports(router)) {
    std::optional<PortId> next;
    if (own->second != 0) {
      next = router_towards(exit, grh.destination);
      if (distances.at(next->node) >= own->second) continue;
    } else if (subnet_.end(exit).gid_prefix == prefix) {
      next = owner_of(grh.destination);
    }
    if (!next) continue;
    hop = {exit.number, subnet_.end(*next).lid};
    return nullptr;
  }
  return &drops::kUnknownGid;
}

Path Routing::trace(const Flow& flow) const {
  if (!flow.grh) return trace_path(subnet_, flow);
  Path path = trace_across(flow);
  if (!path.obstacle.empty() &&
      is_beyond(subnet_.end(flow.source).gid_prefix, flow.grh->destination))
    path.obstacle += advice(flow);
  return path;
}

// Joins the flow's paths through each subnet. The hop limit ends the loop.
Path Routing::trace_across(Flow flow) const {
  Path whole = trace_path(subnet_, flow);
  Grh& grh = *flow.grh;
  const auto blocked = [&](std::string_view cause) {
    whole.clean = false;
    whole.obstacle = fmt::format("packets for GID {} die at {}: {}", ib::to_string(grh.destination),
                                 subnet_.describe(whole.destination), cause);
    return std::move(whole);
  };
  while (whole.obstacle.empty() && !subnet_.topology()[whole.destination.node].elsewhere) {
    const PortId entry = whole.destination;
    if (!is_in_transit(entry, grh)) {
      const bool arrives = is_router(subnet_, entry.node) || has_gid(entry, grh.destination);
      return arrives ? whole : blocked("the port does not have that GID");
    }
    NextHop hop;
    if (const Drop* drop = route(entry.node, grh, hop)) return blocked(drop->cause);
    --grh.hop_limit;
    flow.source = {entry.node, hop.exit};
    flow.slid = subnet_.end(flow.source).lid;
    flow.dlid = hop.dlid;
    Path part = trace_path(subnet_, flow);
    whole.clean = false;
    whole.destination = part.destination;
    whole.mtu = std::min(whole.mtu, part.mtu);
    whole.exits.insert(whole.exits.end(), part.exits.begin(), part.exits.end());
    whole.obstacle = std::move(part.obstacle);
  }
  return whole;
}

// Says what is wrong with the address of a flow that is meant to leave its subnet, if anything is.
std::string Routing::advice(const Flow& flow) const {
  const Gid& gid = flow.grh->destination;
  const Path first = trace_path(subnet_, flow);
  const bool meets_router = first.obstacle.empty() && is_router(subnet_, first.destination.node);
  if (meets_router && flow.grh->hop_limit > 1) return {};
  const auto router = router_towards(flow.source, gid);
  if (!router) return fmt::format("; no router leads to the subnet of {}", ib::to_string(gid));

  std::string needs;
  if (const EndPort& end = subnet_.end(*router); !meets_router && !end.owns(flow.dlid))
    needs = fmt::format("the LID of the router {}, which is {}", subnet_.describe(*router),
                        raw(end.lid));
  if (flow.grh->hop_limit <= 1) {
    needs += fmt::format("{}a hop limit above 1, where it has {}", needs.empty() ? "" : ", and ",
                         flow.grh->hop_limit);
  }
  if (needs.empty()) return {};
  return fmt::format(
      "; {} is in another subnet, so the address needs {}; `uhca run --routed` sees to that",
      ib::to_string(gid), needs);
}

}  // namespace uhca::model
