#include "model/network/topology/builder.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "ib/subnet.h"

namespace uhca::model {
namespace {

constexpr u16 kAggregationDevice = 0xcf09;
constexpr u64 kUnassignedLid = 0xffff;  // A ConnectX has this LID until a manager gives it one.
constexpr u64 kLargestLmc = 7;

// A switch that reduces data for SHARP shows its engine as a host on a port of its own.
bool is_aggregation_node(const TopologyNode& node) {
  return node.kind == NodeKind::kHost &&
         (node.name.contains("Aggregation Node") || node.device_id == kAggregationDevice);
}

std::string and_more(size_t count, std::string_view things) {
  return count > 1 ? fmt::format(", as do {} more {}", count - 1, things) : "";
}

}  // namespace

Result<NodeId> TopologyBuilder::declare(size_t line, const NodeLine& said, TopologyNode identity,
                                        Guid switch_port_guid) {
  TRY(note_damage(line, said.damaged_comment));
  TopologyNode node = std::move(identity);
  const auto labelled_guid = guid_in_label(said.label);
  node.kind = said.kind;
  node.label = said.label;
  node.name = said.name;
  node.enhanced_port0 = said.enhanced_port0;
  node.aggregates = is_aggregation_node(node);
  if (node.guid == Guid{}) node.guid = labelled_guid.value_or(Guid{});

  const u32 most = node.runs_programs() ? kMaxHostPorts : kMaxSwitchPorts;
  if (said.ports < 1 || said.ports > most) {
    constexpr std::array<std::string_view, 4> kKinds{"", "host", "switch", "router"};
    return refuse(line, "\"{}\" has {} ports, and a {} has from 1 to {}", said.label, said.ports,
                  kKinds[raw(said.kind)], most);
  }
  const auto id = static_cast<NodeId>(topology_.nodes.size());
  if (const auto [entry, added] = labels_.try_emplace(node.label, id, line); !added) {
    const auto [first_id, first_line] = entry->second;
    const TopologyNode& first = topology_[first_id];
    if (labelled_guid && first.kind == node.kind && first.guid == node.guid &&
        first.name == node.name && first.port_count() == said.ports) {
      TRY(keep_lid(line, {first_id, 0}, said.address));
      return first_id;
    }
    return refuse(line, "\"{}\" is already declared on line {}", said.label, first_line);
  }
  port_total_ += said.ports;
  if (topology_.nodes.size() == kMaxNodes || port_total_ > kMaxTopologyPorts) {
    return refuse(line, "a topology has at most {} nodes and {} ports", kMaxNodes,
                  kMaxTopologyPorts);
  }
  node.ports.resize(said.ports + 1);
  TRY(reserve_guid(line, node.guid, {id, 0}));
  if (said.kind == NodeKind::kSwitch) {
    TRY(reserve_guid(line, switch_port_guid, {id, 0}));
    node.ports[0].guid = switch_port_guid;
  }
  topology_.nodes.push_back(std::move(node));
  lines_.emplace_back(said.ports + 1);
  TRY(keep_lid(line, {id, 0}, said.address));
  return id;
}

std::optional<NodeId> TopologyBuilder::find_label(std::string_view label) const {
  const auto found = labels_.find(std::string(label));
  return found != labels_.end() ? std::optional(found->second.node) : std::nullopt;
}

std::optional<NodeId> TopologyBuilder::find_guid(Guid guid) const {
  const auto found = guids_.find(guid);
  return found != guids_.end() ? std::optional(found->second.owner.node) : std::nullopt;
}

std::string TopologyBuilder::name_of(PortId id) const {
  const std::string& name = topology_[id.node].name;
  return id.number == 0 ? fmt::format("\"{}\"", name) : fmt::format("\"{}\"[{}]", name, id.number);
}

// A node may share its GUID with one of its own ports, and with nothing else.
Result<> TopologyBuilder::reserve_guid(size_t line, Guid guid, PortId owner) {
  if (guid == Guid{}) return {};
  auto& first = guids_.try_emplace(guid, owner, line).first->second;
  if (first.owner.node == owner.node && first.owner.number == 0) first.owner = owner;
  if (first.owner == owner) return {};
  return refuse(line, "GUID {:#018x} is already used on line {}", raw(guid), first.line);
}

Result<PortId> TopologyBuilder::resolve(size_t line, NodeId id, const CableEnd& end) {
  const TopologyNode& node = topology_[id];
  if (end.number < 1 || end.number > node.port_count()) {
    return refuse(line, "\"{}\" has no port {}: its ports are 1 to {}", node.label, end.number,
                  node.port_count());
  }
  const PortId found{id, static_cast<u8>(end.number)};
  const bool is_switch = node.kind == NodeKind::kSwitch;
  TRY(keep_lid(line, is_switch ? PortId{id, 0} : found, end.address));
  if (end.guid == Guid{} || is_switch) return found;
  Guid& guid = port(found).guid;
  if (guid != Guid{} && guid != end.guid) {
    return refuse(line, "\"{}\"[{}] has GUID {:#x} here, but {:#x} on line {}", node.label,
                  end.number, raw(end.guid), raw(guid), guids_.at(guid).line);
  }
  guid = end.guid;
  TRY(reserve_guid(line, guid, found));
  return found;
}

Result<> TopologyBuilder::connect(size_t line, NodeId node, NodeId peer, const CableLine& cable) {
  TRY(note_damage(line, cable.damaged_comment));
  const PortId near = TRY(resolve(line, node, cable.near));
  const PortId far = TRY(resolve(line, peer, cable.far));
  if (near == far) return refuse(line, "a port cannot be cabled to itself");
  for (const auto& [from, to] : {std::pair{near, far}, std::pair{far, near}}) {
    const std::optional<PortId> known = port(from).peer;
    if (known && *known != to) {
      return refuse(line, "\"{}\"[{}] is cabled twice: line {} joins it to \"{}\"[{}]",
                    topology_[from.node].label, from.number, lines(from).cable,
                    topology_[known->node].label, known->number);
    }
    if (!known) lines(from).cable = line;
    port(from).peer = to;
    lines(from).is_dumped |= cable.is_dumped;
  }
  if (cable.older_speed != 0) port(near).older_speed = cable.older_speed;
  if (cable.vl_cap != 0) port(near).vl_cap = cable.vl_cap;
  if (!cable.rate) return {};
  port(near).rate = *cable.rate;
  lines(near).rate = line;
  return {};
}

// People write in a dump's comments too, so only --keep-lids, which needs them, refuses a bad one.
Result<> TopologyBuilder::note_damage(size_t line, std::string_view comment) {
  if (comment.empty() || damaged_comments_++ > 0) return {};
  first_damage_ = refuse(line, "ibnetdiscover's comment is cut short or damaged: # {:.100}",
                         printable(std::string(comment)))
                      .error()
                      .message;
  return reading_.keep_lids ? fail(EINVAL, "{}", first_damage_) : Result<>();
}

// Where the two ends of a cable give different rates, each keeps its own and they negotiate.
void TopologyBuilder::settle_rates() {
  std::vector<u32> unknown;
  std::vector<u32> disputed;
  for (u32 index = 0; index < topology_.nodes.size(); ++index) {
    TopologyNode& node = topology_.nodes[index];
    for (u8 number = 1; number <= node.port_count(); ++number) {
      const PortId near{NodeId{index}, number};
      if (!port(near).peer) continue;
      const PortId far = *port(near).peer;
      LinkRate& rate = port(near).rate;
      if (lines(near).rate == 0) rate = port(far).rate;
      if (!lines(near).is_dumped || near > far) continue;
      if (lines(far).rate == 0) {
        if (lines(near).rate == 0) unknown.push_back(lines(near).cable);
        continue;
      }
      // ibnetdiscover takes FDR10 for QDR on a chip that it does not know.
      LinkRate& far_rate = port(far).rate;
      const auto [slower, faster] = std::minmax({rate.speed, far_rate.speed});
      if (slower == LinkSpeed::kQdr && faster == LinkSpeed::kFdr10)
        rate.speed = far_rate.speed = faster;
      if (rate != far_rate) disputed.push_back(lines(near).cable);
    }
  }
  const auto warn_of = [this](const std::vector<u32>& cables, std::string_view what) {
    if (cables.empty()) return;
    reading_.warn(fmt::format("{}:{}: {}{}", file_, std::ranges::min(cables), what,
                              and_more(cables.size(), "cables")));
  };
  warn_of(unknown,
          "the dump does not know this cable's rate, so it runs at " + to_string(LinkRate{}));
  warn_of(disputed, "the ends of this cable give different rates, so it runs at the lower");
}

Result<> TopologyBuilder::keep_lid(size_t line, PortId id, const StatedLid& address) {
  const auto [lid, lmc] = address;
  if (!reading_.keep_lids || lid == 0 || lid == kUnassignedLid) return {};
  if (lid >= ib::kUnicastLids) {
    return refuse(line, "{} has LID {}, and a port's LID is from 1 to {}", name_of(id), lid,
                  ib::kUnicastLids - 1);
  }
  if (lmc > kLargestLmc || lid % (1U << lmc.value_or(0)) != 0) {
    return refuse(line,
                  "{} has LID {} with LMC {}, but an LMC is at most {}, and 2 to its power divides "
                  "the LID",
                  name_of(id), lid, *lmc, kLargestLmc);
  }
  TopologyPort& kept = port(id);
  if (kept.lid != Lid{} && raw(kept.lid) != lid) {
    return refuse(line, "{} has LID {} here, but {} on line {}", name_of(id), lid, raw(kept.lid),
                  lines(id).lid);
  }
  if (kept.lid == Lid{}) lines(id).lid = line;
  kept.lid = static_cast<Lid>(lid);
  if (lmc) kept.lmc = *lmc;
  lines(id).has_lmc |= lmc.has_value();
  return {};
}

// Only a port's own line gives its LMC. One that is known by its peer's has that of the other
// hosts.
void TopologyBuilder::settle_lmcs(const Members& subnet) {
  const auto stated = std::ranges::find_if(subnet, [this](const Member& member) {
    return member.port.number != 0 && lines(member.port).has_lmc;
  });
  if (stated == subnet.end()) return;
  const u8 lmc = port(stated->port).lmc;
  for (const auto& [id, hops] : subnet) {
    const bool fits = port(id).lid != Lid{} && raw(port(id).lid) % (1U << lmc) == 0;
    if (id.number != 0 && !lines(id).has_lmc && fits) port(id).lmc = lmc;
  }
}

// Each subnet has LIDs of its own, so two rails may use the same.
Result<> TopologyBuilder::check_lids() {
  std::vector<PortId> without;
  size_t kept = 0;
  for (const Members& subnet : find_subnets(topology_)) {
    settle_lmcs(subnet);
    std::map<u32, PortId> owners;
    for (const auto& [id, hops] : subnet) {
      if (port(id).lid == Lid{}) {
        without.push_back(id);
        continue;
      }
      ++kept;
      for (u32 i = 0; i < 1U << port(id).lmc; ++i) {
        const auto [owner, added] = owners.try_emplace(raw(port(id).lid) + i, id);
        if (added) continue;
        const auto [earlier, later] = std::ranges::minmax(
            {id, owner->second}, {}, [this](PortId each) { return lines(each).lid; });
        return refuse(
            lines(later).lid,
            "{} has LID {}, which {} has on line {}: mend the dump, or leave out --keep-lids",
            name_of(later), owner->first, name_of(earlier), lines(earlier).lid);
      }
    }
  }
  if (kept == 0) {
    return fail(
        EINVAL,
        "--keep-lids: {} has no LIDs: give a dump that ibnetdiscover made of a managed subnet",
        file_);
  }
  if (!without.empty()) {
    reading_.warn(fmt::format("{}: {} has no LID to keep, so it gets a new one{}", file_,
                              name_of(without[0]), and_more(without.size(), "ports")));
  }
  return {};
}

Result<Topology> TopologyBuilder::finish(Guid origin) {
  if (std::ranges::none_of(topology_.nodes, &TopologyNode::runs_programs)) {
    return fail(EINVAL, "{}: the topology has no host{} (a line such as Hca 1 \"host0\")", file_,
                std::ranges::any_of(topology_.nodes, &TopologyNode::aggregates)
                    ? " but the switches' aggregation nodes"
                    : "");
  }
  if (damaged_comments_ > 1) first_damage_ += fmt::format(" (and {} more)", damaged_comments_ - 1);
  if (damaged_comments_ > 0) reading_.warn(first_damage_);
  settle_rates();
  if (reading_.keep_lids) {
    TRY(check_lids());
    topology_.origin = find_guid(origin);
  }
  topology_.fill_identities();
  return std::move(topology_);
}

}  // namespace uhca::model
