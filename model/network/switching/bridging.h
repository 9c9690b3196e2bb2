// The rules by which Ethernet switches forward a frame. Moving frames and tracing paths both use
// them.
//
// The switches learn a *station*, which is a source MAC, at the port where its frames enter, and
// share what they learn. A frame for a known station takes one of the shortest ways, which its
// addresses and its flow choose. Any other is flooded along a tree, so a loop does no harm.
#pragma once

#include <unordered_map>

#include "model/network/switching/forwarding.h"

namespace uhca::model {

// Frames for stations beyond this many are flooded. A port's own MAC is known without learning.
inline constexpr size_t kMostLearnedStations = 65'536;

class Bridging {
 public:
  explicit Bridging(const Subnet& subnet) : subnet_(subnet) {}

  // A frame from `source` has left by a port that is no switch's.
  void learn(const Mac& source, PortId port);

  // Gives nothing if the frame is to be flooded.
  std::optional<u8> exit_for(NodeId a_switch, const Encapsulation& frame) const;
  bool floods(PortId exit) const;

  // Implements Fabric::trace, except that it knows nothing of captures.
  Path trace(const Flow& flow) const;

 private:
  // This gives, for each switch that reaches a certain one, the number of cables on the way.
  using Distances = std::unordered_map<NodeId, u32>;

  // All of this is worked out when it is first needed, and forgotten when the fabric changes.
  struct Knowledge {
    u64 changes = 0;
    std::unordered_map<NodeId, Distances> distances;
    std::vector<u8> rootward;  // Each switch but a tree's root has its port towards the root.
  };

  Knowledge& knowledge() const;
  std::optional<PortId> port_of(const Mac& station) const;
  std::optional<PortId> next_switch(PortId exit) const;
  template <class Visit>
  void search_from(NodeId a_switch, Visit visit) const;
  const Distances& distances_to(NodeId a_switch) const;
  std::string why_flooded(const Mac& station) const;

  const Subnet& subnet_;
  std::unordered_map<u64, PortId> learned_;
  mutable std::unordered_map<u64, PortId> owners_;
  mutable std::optional<Knowledge> knowledge_;
};

}  // namespace uhca::model
