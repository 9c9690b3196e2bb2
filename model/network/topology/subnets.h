// A subnet is a set of ports that cables and switches join. No host or router forwards by LID,
// so each of their ports may be in another.
#pragma once

#include <functional>
#include <map>

#include "model/network/topology/topology.h"

namespace uhca::model {

// A directed route, by which a subnet is discovered, crosses at most this many cables.
inline constexpr u32 kMostDirectedHops = 63;

// A port that has a LID: a host's, a router's, or a switch's port 0.
struct Member {
  PortId port;
  u32 hops = 0;  // This many cables lie between it and the subnet's first member.
};

// The nearest members come first.
using Members = std::vector<Member>;

// Says whether the cable at a port counts.
using CableFilter = std::function<bool(PortId)>;
inline bool any_cable(PortId /*port*/) { return true; }

Members subnet_of(const Topology& topology, PortId first);

// Each subnet begins with its first port that can run a program, if it has one, and the subnets are
// in the order of those ports. A host's port that has no cable is in none.
std::vector<Members> find_subnets(const Topology& topology, const CableFilter& counts = any_cable);

// Numbers, from 0, the subnets that a router joins to another. Each has a GID prefix of its own.
class RoutedSubnets {
 public:
  explicit RoutedSubnets(const Topology& topology);

  bool empty() const { return numbers_.empty(); }
  // Cables may have moved since. A subnet has the number of its first switch or router that had
  // one.
  std::optional<u32> number_of(const Members& subnet) const;

 private:
  std::map<PortId, u32> numbers_;
};

}  // namespace uhca::model
