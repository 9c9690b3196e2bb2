// What `uhca impact` reports. The members are the fields of its JSON, which docs/impact.md defines.
#pragma once

#include "cli/impact/network.h"

namespace uhca::impact {

struct Part {
  std::string name;
  std::string kind;
  std::optional<std::string> peer;  // This is a cable's other end.
  bool down = false;
  ipc::Part place;
  UHCA_FIELDS(name, kind, peer, down)
};

struct RankedPart : Part {
  u64 cut = 0;
  u64 disturbed = 0;
  UHCA_FIELDS(name, kind, peer, down, cut, disturbed)
};

// This is one direction of a cable between two switches.
struct Hop {
  std::string from;
  std::string to;
  UHCA_FIELDS(from, to)
};

struct Load : Hop {
  double routes = 0;
  UHCA_FIELDS(from, to, routes)
};

struct Imbalance : Load {
  double even_spread = 0;
  UHCA_FIELDS(from, to, routes, even_spread)
};

struct UnreachedHost {
  std::string name;
  u64 sources = 0;
  std::string first_source;
  std::optional<std::string> last_switch;
  UHCA_FIELDS(name, sources, first_source, last_switch)
};

// Both forms of the command say this about the fabric as it is.
struct Survey {
  u64 hosts = 0;
  u64 pairs = 0;
  u64 unreachable = 0;
  u64 disconnected = 0;
  u64 looping = 0;
  std::optional<Load> busiest;
  std::optional<Load> busiest_if_even;
};

struct Outage : Survey {
  std::vector<Part> parts;
  u64 disturbed = 0;
  u64 cut = 0;
  std::vector<std::string> lost;
  std::vector<std::string> lost_managers;
  std::optional<Load> busiest_if_even_after;

  // The drawing needs these two. Each change is to a port's load under an even spread.
  struct LoadChange {
    status::Peer port;
    double now = 0;
    double after = 0;
  };
  std::vector<u32> lost_nodes;
  std::vector<LoadChange> load_changes;
  UHCA_FIELDS(parts, hosts, pairs, disturbed, cut, lost, lost_managers, unreachable, disconnected,
              looping, busiest, busiest_if_even, busiest_if_even_after)
};

struct Ranking : Survey {
  std::vector<UnreachedHost> unreachable_hosts;
  std::vector<Hop> credit_loop;
  std::vector<Imbalance> unbalanced;
  std::vector<RankedPart> switches;
  std::vector<RankedPart> cables;
  UHCA_FIELDS(hosts, pairs, unreachable, disconnected, looping, unreachable_hosts, credit_loop,
              busiest, busiest_if_even, unbalanced, switches, cables)
};

// The parts fail together. A port among them must have a cable.
Outage assess_outage(const std::vector<status::Node>& nodes, const Tables& tables,
                     std::span<const ipc::Part> parts);

// Each part fails alone. Every list begins with the worst.
Ranking rank_parts(const std::vector<status::Node>& nodes, const Tables& tables);

}  // namespace uhca::impact
