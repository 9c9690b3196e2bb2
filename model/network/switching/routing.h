// The rules by which routers take a packet from one subnet into the next. Moving packets and
// tracing paths both use them.
//
// InfiniBand leaves open how routers learn their routes. Ours know at once which prefixes the
// active ports of all routers have, and the LID of each GUID.
#pragma once

#include <unordered_map>

#include "model/network/switching/forwarding.h"

namespace uhca::model {

// A router sends a packet on by `exit`, to the destination or to the next router.
struct NextHop {
  u8 exit = 0;
  Lid dlid{};
};

class Routing {
 public:
  explicit Routing(const Subnet& subnet) : subnet_(subnet) {}

  // Says whether a packet that has arrived is for a router to forward, and not for the node itself.
  bool is_in_transit(PortId entry, const Grh& grh) const;
  // Returns null if the packet may pass, and then sets `hop`.
  const Drop* route(NodeId router, const Grh& grh, NextHop& hop) const;

  // Implements Fabric::trace, except that it knows nothing of captures.
  Path trace(const Flow& flow) const;

  // Finds the port that has a GID. One with the default prefix matches in any subnet.
  std::optional<PortId> owner_of(const Gid& gid) const;
  // Returns a router's port in the subnet of `port`, with the fewest routers between it and `gid`.
  std::optional<PortId> router_towards(PortId port, const Gid& gid) const;

 private:
  // This gives, for each router that reaches a prefix, the number of further routers on the way.
  using Distances = std::unordered_map<NodeId, u32>;

  // All of this is worked out when it is first needed, and forgotten when the fabric changes.
  struct Knowledge {
    u64 changes = 0;
    std::unordered_map<u64, std::vector<PortId>> routers_by_prefix;  // Their ports are active.
    std::unordered_map<u64, Distances> distances_by_prefix;
    bool has_all_owners = false;
  };

  Knowledge& knowledge() const;
  std::vector<PortId> active_ports(NodeId router) const;
  const Distances& distances_to(u64 prefix) const;
  bool has_gid(PortId port, const Gid& gid) const;
  Path trace_across(Flow flow) const;
  std::string advice(const Flow& flow) const;

  const Subnet& subnet_;
  mutable std::optional<Knowledge> knowledge_;
  mutable std::unordered_map<Guid, PortId> owners_;  // Each entry is checked before it is used.
};

}  // namespace uhca::model
