#include "model/network/topology/topology.h"

#include <fnmatch.h>

#include <algorithm>
#include <unordered_set>

#include "base/text_file.h"
#include "model/network/topology/scanner.h"

namespace uhca::model {
namespace {

constexpr std::array<std::string_view, 9> kSpeedNames{"SDR", "DDR", "QDR", "FDR10", "FDR",
                                                      "EDR", "HDR", "NDR", "XDR"};

constexpr u32 kMellanox = 0x02c9;
constexpr u16 kConnectX5 = 4119;
// The switch is no vendor's chip, so tools must not try a vendor's attributes on it.
constexpr u32 kOpenFabrics = 0x001405;
// Tools ask only the chips that they know whether a link is FDR10, and SwitchX is one of those.
constexpr u16 kSwitchX = 0xc738;
constexpr u64 kFirstGuid = 0x0002'c903'0010'0000;

std::string_view first_word(std::string_view name) { return name.substr(0, name.find(' ')); }

// A dump's zeros stay, as ibsim prints them, unless they would hide a link's FDR10.
void choose_chip(TopologyNode& node) {
  const bool has_fdr10 = std::ranges::any_of(
      node.ports, [](const TopologyPort& port) { return port.rate.speed == LinkSpeed::kFdr10; });
  if (node.is_identified && !has_fdr10) return;
  const bool is_switch = node.kind == NodeKind::kSwitch;
  node.vendor_id = is_switch && !has_fdr10 ? kOpenFabrics : kMellanox;
  node.device_id = !is_switch ? kConnectX5 : has_fdr10 ? kSwitchX : 0;
}

}  // namespace

std::string to_string(LinkRate rate) {
  return fmt::format("{}x{}", rate.lanes, kSpeedNames[raw(rate.speed)]);
}

std::optional<LinkRate> parse_link_rate(std::string_view text) {
  Scanner scanner(text);
  const u64 lanes = scanner.number().value_or(0);
  if (lanes != 1 && lanes != 2 && lanes != 4 && lanes != 8 && lanes != 12) return std::nullopt;
  if (!scanner.take('x') && !scanner.take('X')) return std::nullopt;
  for (size_t i = 0; i < kSpeedNames.size(); ++i) {
    if (same_word(scanner.rest(), kSpeedNames[i])) {
      return LinkRate{static_cast<u8>(lanes), static_cast<LinkSpeed>(i)};
    }
  }
  return std::nullopt;
}

NodeId Topology::first_host() const {
  const auto is_here = [](const TopologyNode& node) {
    return node.runs_programs() && !node.elsewhere;
  };
  if (origin && is_here((*this)[*origin])) return *origin;
  auto host = std::ranges::find_if(nodes, is_here);
  if (host == nodes.end()) host = std::ranges::find_if(nodes, &TopologyNode::runs_programs);
  return static_cast<NodeId>(host - nodes.begin());
}

Result<NodeId> Topology::find_node(std::string_view typed) const {
  // A name that was copied from the file must lose the same unseen marks as the file did.
  const std::string name = decode_text(std::string(typed), "").value_or(std::string(typed));
  Scanner scanner(name);
  const auto number = scanner.hexadecimal();
  const Guid guid{number && scanner.done() && name.starts_with("0x") ? *number : 0};
  const auto matches = [&](const TopologyNode& node) {
    return std::array{node.name == name, node.label == name, node.guid == guid,
                      first_word(node.name) == name};
  };
  for (size_t way = 0; way < 4; ++way) {
    std::vector<u32> found;
    for (u32 index = 0; index < nodes.size(); ++index) {
      if (matches(nodes[index])[way]) found.push_back(index);
    }
    if (found.size() == 1 && nodes[found[0]].elsewhere) {
      return fail(EREMOTE, "\"{}\" is in another machine's part of the fabric", name);
    }
    if (found.size() == 1) return NodeId{found[0]};
    if (found.size() > 1) {
      return fail(EINVAL, "{} nodes are called \"{}\": give a GUID, such as {:#018x} or {:#018x}",
                  found.size(), name, raw(nodes[found[0]].guid), raw(nodes[found[1]].guid));
    }
  }
  return fail(ENOENT, "the fabric has no node \"{}\" (its first host is \"{}\")", name,
              (*this)[first_host()].name);
}

Result<PortId> Topology::find_port(std::string_view name) const {
  const size_t colon = name.rfind(':');
  Scanner scanner(colon == std::string_view::npos ? "" : name.substr(colon + 1));
  const auto number = scanner.number();
  const bool numbered = number && scanner.done();
  const NodeId id = TRY(find_node(numbered ? name.substr(0, colon) : name));
  const TopologyNode& node = (*this)[id];
  if (!numbered && node.port_count() == 1) return PortId{id, 1};
  if (!numbered || *number < 1 || *number > node.port_count()) {
    return fail(EINVAL, "\"{}\" names no port: write {}:PORT, with PORT from 1 to {}", name,
                node.name, node.port_count());
  }
  return PortId{id, static_cast<u8>(*number)};
}

Result<> Topology::keep_here(std::string_view patterns) {
  for (TopologyNode& node : nodes) node.elsewhere = true;
  for (size_t start = 0, end = 0; start <= patterns.size(); start = end + 1) {
    end = std::min(patterns.find(',', start), patterns.size());
    const std::string pattern(Scanner(patterns.substr(start, end - start)).rest());
    bool matched = false;
    for (TopologyNode& node : nodes) {
      for (const std::string& name : {node.name, node.label, std::string(first_word(node.name))}) {
        if (fnmatch(pattern.c_str(), name.c_str(), 0) != 0) continue;
        node.elsewhere = false;
        matched = true;
      }
    }
    if (!matched) return fail(ENOENT, "no node of the topology matches \"{}\"", pattern);
  }
  return {};
}

void Topology::fill_identities() {
  std::unordered_set<Guid> taken;
  for (const TopologyNode& node : nodes) {
    taken.insert(node.guid);
    for (const TopologyPort& port : node.ports) taken.insert(port.guid);
  }
  // A node's GUID follows from its index alone, unless the file has given that GUID to another.
  const auto free_guid = [&taken](u64 wanted) {
    while (!taken.insert(Guid{wanted}).second) wanted += 4 * kMaxNodes;
    return Guid{wanted};
  };
  for (size_t index = 0; index < nodes.size(); ++index) {
    TopologyNode& node = nodes[index];
    const bool is_switch = node.kind == NodeKind::kSwitch;
    if (node.guid == Guid{}) node.guid = free_guid(kFirstGuid + 4 * index);
    if (node.system_image_guid == Guid{}) node.system_image_guid = node.guid;
    if (node.vendor_id == 0 && node.device_id == 0) choose_chip(node);
    if (is_switch && node.ports[0].guid == Guid{}) node.ports[0].guid = node.guid;
    for (size_t number = 1; !is_switch && number < node.ports.size(); ++number) {
      Guid& guid = node.ports[number].guid;
      if (guid == Guid{}) guid = free_guid(raw(node.guid) + number);
    }
  }
}

// As on a ConnectX, the MAC is the port's GUID without its two middle bytes. One that would be a
// group's, or is taken, becomes a locally administered one.
void Topology::make_ethernet() {
  constexpr u64 kGroupBit = u64{1} << 40;
  constexpr u64 kLocalBit = u64{2} << 40;
  is_ethernet = true;
  std::unordered_set<u64> taken{0};
  u64 spare = kLocalBit;
  for (TopologyNode& node : nodes) {
    if (node.kind == NodeKind::kRouter) node.kind = NodeKind::kSwitch;
    node.enhanced_port0 = false;
    for (size_t number = 1; node.kind == NodeKind::kHost && number < node.ports.size(); ++number) {
      const u64 guid = raw(node.ports[number].guid);
      u64 mac = guid >> 40 << 24 | (guid & 0xff'ffff);
      while ((mac & kGroupBit) != 0 || !taken.insert(mac).second) mac = ++spare;
      node.ports[number].mac = ib::mac_numbered(mac);
    }
  }
}

}  // namespace uhca::model
