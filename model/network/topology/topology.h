// The shape of a fabric: its nodes, their identities and the cables between them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "ib/ethernet.h"
#include "model/network/topology/ids.h"

namespace uhca::model {

// A subnet has 49,151 unicast LIDs, so no real one comes near.
inline constexpr size_t kMaxNodes = 65'536;
inline constexpr size_t kMaxTopologyPorts = size_t{1} << 20;
inline constexpr u32 kMaxSwitchPorts = 254;
inline constexpr u32 kMaxHostPorts = 2;

// The values are NodeInfo's.
enum class NodeKind : u8 { kHost = 1, kSwitch = 2, kRouter = 3 };

enum class LinkSpeed : u8 { kSdr, kDdr, kQdr, kFdr10, kFdr, kEdr, kHdr, kNdr, kXdr };

struct LinkRate {
  u8 lanes = 4;  // 1, 2, 4, 8 or 12
  LinkSpeed speed = LinkSpeed::kEdr;

  bool operator==(const LinkRate&) const = default;
};

// Spells a rate as ibnetdiscover does: 4xEDR.
std::string to_string(LinkRate rate);
std::optional<LinkRate> parse_link_rate(std::string_view text);

struct TopologyPort {
  std::optional<PortId> peer;
  Guid guid{};    // Only a host's port and a switch's port 0 have one.
  LinkRate rate;  // It is the best that the port can do.
  Lid lid{};      // A port that has a GUID starts with these two, which only --keep-lids sets.
  u8 lmc = 0;
  // `ibnetdiscover -f` has given these fields of PortInfo, unless they are zero. The first is
  // LinkSpeedActive, to which an extended speed leaves no meaning.
  u8 older_speed = 0;
  u8 vl_cap = 0;
  ib::Mac mac{};  // Only a host on Ethernet has one.

  bool operator==(const TopologyPort&) const = default;
};

struct TopologyNode {
  NodeKind kind = NodeKind::kHost;
  std::string name;   // This is its NodeDescription, which need not be unique.
  std::string label;  // The file's cables call it this.
  Guid guid{};
  Guid system_image_guid{};
  u32 vendor_id = 0;
  u16 device_id = 0;
  std::vector<TopologyPort> ports;  // The index is the number, and only a switch has a port 0.
  bool elsewhere = false;           // Another machine runs it.
  bool aggregates = false;  // It is a switch's aggregation node, which only looks like a host.
  bool enhanced_port0 = false;
  bool is_identified = false;  // The file gives its vendor and device, even if they are zero.

  u8 port_count() const { return static_cast<u8>(ports.size() - 1); }
  bool runs_programs() const { return kind == NodeKind::kHost && !aggregates; }
  bool operator==(const TopologyNode&) const = default;
};

struct Topology {
  std::vector<TopologyNode> nodes;  // The index is the NodeId.
  std::optional<NodeId> origin;     // The dump was made here. Only --keep-lids sets this.
  bool is_ethernet = false;

  const TopologyNode& operator[](NodeId id) const { return nodes[raw(id)]; }
  bool operator==(const Topology&) const = default;

  // Returns the default node: the origin, or else the first host that can run programs, on this
  // machine if possible. Every topology that loads has one.
  NodeId first_host() const;
  // Tries the name, the label, the GUID and the name's first word, and refuses an ambiguous match.
  Result<NodeId> find_node(std::string_view name) const;
  // Finds NODE:PORT. A node with one port needs no number.
  Result<PortId> find_port(std::string_view name) const;

  // Leaves to other machines every node whose name and label match none of the patterns. Those are
  // a shell's patterns, with commas between them.
  Result<> keep_here(std::string_view patterns);

  // Gives an identity to each node and port that has none.
  void fill_identities();
  // Makes every link Ethernet, and so every router a switch, and gives each host's port a MAC.
  void make_ethernet();

  Function function_of(PortId port) const {
    return {port.node, static_cast<u8>(is_ethernet ? port.number - 1 : 0)};
  }
};

// Builds host0 and host1 on switch0.
Topology default_topology();

// Builds the m-port n-tree, with host0.., leaf0.., spine0.. and, on a third level, core0...
Result<Topology> fat_tree(u32 ports, u32 levels);

struct Reading {
  bool keep_lids = false;
  // This hears of whatever will not be as the file says.
  std::function<void(std::string_view)> warn = [](auto) {};
};

// Reads what ibnetdiscover prints, or ibsim's short format. `file` is for messages.
Result<Topology> parse_topology(std::string_view bytes, std::string_view file,
                                const Reading& reading = {});

// Loads what --topology names: a file, fat-tree:PORTS,LEVELS or, if it is empty, the default.
Result<Topology> load_topology(const std::string& specification, const Reading& reading = {});

}  // namespace uhca::model
