// The fabric as a graph of switches with hosts attached, which is all that the analysis needs.
#pragma once

#include "ipc/protocol.h"
#include "ipc/status.h"

namespace uhca::impact {

inline constexpr u32 kNone = ~0U;

// Each node's linear forwarding table gives the exit port for each LID. Only a switch has one.
using Tables = std::vector<std::vector<u8>>;

// The analysis looks at the fabric as it is, or as the failure would leave it.
enum class When : u8 { kNow, kAfter };

struct Cable {
  status::Peer first;
  status::Peer second;
  bool up = false;       // The link has trained, so a subnet manager could use it.
  bool active = false;   // It carries data.
  bool failing = false;  // It is named, or a node at one of its ends is.

  bool works(When when) const { return up && (when == When::kNow || !failing); }
};

// This is one port of a switch, and so one direction of a cable.
struct Exit {
  status::Peer port;
  u32 cable = kNone;
  u32 next = kNone;  // The cable leads to this switch.
};

struct Switch {
  u32 node = kNone;
  u32 first_exit = 0;  // This is port 1, and the other ports follow it.
  u32 port_count = 0;
  ConstBytes table;
  std::vector<u32> trunks;  // These exits are up, and lead to switches.

  // Two hosts that are cabled back to back are given a switch between them, which is no node.
  bool imaginary() const { return node == kNone; }
};

struct HostPort {
  u32 cable = 0;
  u32 a_switch = 0;
  u32 exit = 0;  // The switch reaches the host through this.
  u32 lid = 0;
  u32 lid_count = 1;
};

struct Host {
  u32 node = 0;
  u32 group = 0;
  std::vector<HostPort> ports;  // These are the ports that are up.
};

// Hosts whose ports enter the same switches in the same state send along the same routes.
struct Group {
  struct Entry {
    u32 a_switch = 0;
    bool active = false;
    bool failing = false;
    auto operator<=>(const Entry&) const = default;
  };
  std::vector<Entry> entries;  // They are in the order of each host's ports.
  std::vector<u32> hosts;
};

// Routers and aggregation nodes are not hosts, and only switches forward.
inline bool is_host(const status::Node& node) { return node.kind == "host" && !node.aggregates; }

struct Network {
  // The tables must outlive the network.
  Network(const std::vector<status::Node>& nodes, const Tables& tables,
          std::span<const ipc::Part> failing);

  u64 pairs() const { return u64{hosts.size()} * (hosts.size() - 1); }

  std::vector<Cable> cables;
  std::vector<std::vector<u32>> cable_at;  // The indices are the node, and the port less one.
  std::vector<Switch> switches;
  std::vector<Exit> exits;
  std::vector<Host> hosts;
  std::vector<Group> groups;

 private:
  void add_cables(const std::vector<status::Node>& nodes);
  u32 add_switch(u32 node, u32 port_count, ConstBytes table);
  void add_hosts(const std::vector<status::Node>& nodes, const std::vector<u32>& switch_of);
  void group_hosts();
};

}  // namespace uhca::impact
