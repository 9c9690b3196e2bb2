#include "model/network/topology/port_list.h"

#include <algorithm>
#include <map>

namespace uhca::model {
namespace {

// The list tells this of one GUID, which is a switch's, or that of a host's or a router's port.
struct GuidMention {
  NodeKind kind{};
  std::string_view name;
  u64 number = 0;  // For a switch it is the highest.
  size_t line = 0;
  size_t order = 0;
  StatedLid address;
};

using GuidMentions = std::map<Guid, GuidMention>;

struct InferredNode {
  std::vector<Guid> guids;
  GuidMention first;  // Its number is that of the node's last port.
};

// A description may have the separator in it. The line from the cable's other end has the two names
// the other way round, which shows where they part.
std::pair<std::string_view, std::string_view> split_names(std::string_view names,
                                                          std::string_view reversed) {
  constexpr std::string_view kSeparator = "' - '";
  const auto split_at = [&](size_t at) {
    return std::pair{names.substr(0, at), names.substr(at + kSeparator.size())};
  };
  constexpr size_t kLongestName = 256;
  for (size_t at = 0; (at = names.find(kSeparator, at)) < kLongestName; ++at) {
    const auto [near, far] = split_at(at);
    if (reversed.starts_with(far) && reversed.ends_with(near)) return {near, far};
  }
  return split_at(names.find(kSeparator));
}

Result<GuidMentions> collect_mentions(const TopologyBuilder& builder,
                                      std::span<const ListedPort> list) {
  std::map<std::pair<Guid, u64>, std::string_view> names_at;
  for (const auto& [line, said] : list) names_at[{said.near.guid, said.near.number}] = said.names;

  GuidMentions mentions;
  const auto mention = [&](size_t line, const PortLine::End& end,
                           std::string_view name) -> Result<> {
    const GuidMention fresh{end.kind, name, end.number, line, mentions.size(), end.address};
    GuidMention& known = mentions.try_emplace(end.guid, fresh).first->second;
    if (known.kind != end.kind || (end.kind != NodeKind::kSwitch && known.number != end.number)) {
      return builder.refuse(line, "GUID {:#018x} is already used on line {}", raw(end.guid),
                            known.line);
    }
    if (end.number > kMaxSwitchPorts)
      return builder.refuse(line, "a node has at most {} ports, not {}", kMaxSwitchPorts,
                            end.number);
    known.number = std::max(known.number, end.number);
    return {};
  };
  // The nodes' own lines give their order. A list that was filtered names some only as peers.
  for (const bool as_peer : {false, true}) {
    for (const auto& [line, said] : list) {
      const auto [near_name, far_name] =
          said.far ? split_names(said.names, names_at[{said.far->guid, said.far->number}])
                   : std::pair{said.names, std::string_view()};
      if (!as_peer) TRY(mention(line, said.near, near_name));
      if (as_peer && said.far) TRY(mention(line, *said.far, far_name));
    }
  }
  return mentions;
}

// The ports of one card have one description, and GUIDs that go up in steps of at most 8.
bool is_next_port(const InferredNode& node, Guid guid, const GuidMention& port) {
  constexpr u64 kLargestStep = 8;
  const GuidMention& last = node.first;
  return port.kind != NodeKind::kSwitch && port.kind == last.kind && port.name == last.name &&
         port.number > last.number &&
         raw(guid) - raw(node.guids.back()) <= kLargestStep * (port.number - last.number);
}

std::vector<InferredNode> infer_nodes(const GuidMentions& mentions) {
  std::vector<InferredNode> nodes;
  for (const auto& [guid, mention] : mentions) {
    if (nodes.empty() || !is_next_port(nodes.back(), guid, mention)) nodes.push_back({{}, mention});
    InferredNode& node = nodes.back();
    node.guids.push_back(guid);
    node.first.number = mention.number;
    node.first.order = std::min(node.first.order, mention.order);
  }
  // Switches come first, then hosts, then routers.
  std::ranges::sort(nodes, {}, [](const InferredNode& node) {
    return std::tuple{node.first.kind != NodeKind::kSwitch, node.first.kind, node.first.order};
  });
  return nodes;
}

// The list has no node's GUID. Up to ConnectX-3, a port's GUID is its card's, which is even, plus
// its number. A later card has the GUID of its first port.
Guid infer_node_guid(const InferredNode& node, const GuidMentions& mentions) {
  const Guid first = node.guids.front();
  if (node.first.kind == NodeKind::kSwitch) return first;
  const Guid below{raw(first) - mentions.at(first).number};
  const bool counts_up = node.guids.size() > 1
                             ? raw(node.guids.back()) - node.first.number == raw(below)
                             : raw(below) % 2 == 0;
  return counts_up && below != Guid{} && !mentions.contains(below) ? below : first;
}

}  // namespace

Result<> add_port_list(TopologyBuilder& builder, std::span<const ListedPort> list) {
  const GuidMentions mentions = TRY(collect_mentions(builder, list));
  std::map<Guid, NodeId> owners;
  for (const InferredNode& node : infer_nodes(mentions)) {
    std::optional<NodeId> id;
    for (const Guid guid : node.guids) id = id ? id : builder.find_guid(guid);
    if (!id) {
      const GuidMention& said = node.first;
      Guid guid = infer_node_guid(node, mentions);
      if (builder.find_guid(guid)) guid = node.guids.front();
      const std::string label = label_for(said.kind, guid);
      NodeLine line{.kind = said.kind, .ports = said.number, .label = label, .name = said.name};
      if (said.kind == NodeKind::kSwitch) line.address = said.address;
      id = TRY(builder.declare(said.line, line));
    }
    for (const Guid guid : node.guids) owners[guid] = builder.find_guid(guid).value_or(*id);
  }
  for (const auto& [line, said] : list) {
    if (!said.far) continue;
    const CableLine cable{.near = CableEnd(said.near),
                          .far = CableEnd(*said.far),
                          .rate = said.rate,
                          .is_dumped = true};
    TRY(builder.connect(line, owners.at(said.near.guid), owners.at(said.far->guid), cable));
  }
  return {};
}

}  // namespace uhca::model
