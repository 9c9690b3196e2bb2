// The manager behind `--sm static`. It writes the nodes' tables directly, and sends no MAD.
#pragma once

#include <unordered_map>

#include "model/network/switching/subnet.h"
#include "model/network/topology/subnets.h"

namespace uhca::model {

class StaticManager {
 public:
  // Makes the first sweep. A port that has a LID keeps it. The others get the lowest that are free,
  // hosts' ports first. Each subnet that a router joins to another gets a prefix of its own.
  static Result<StaticManager> start(Subnet& subnet);

  // Gives each port that has lost its LID the same again, and a newly cabled port a new one. Then
  // routes by shortest paths, floods multicast along a tree, and activates every link that is up.
  void sweep();
  // Takes the multicast tree away, for a real manager.
  void stop_flooding();

 private:
  struct Address {
    Lid lid{};
    u8 lmc = 0;
  };

  explicit StaticManager(Subnet& subnet)
      : subnet_(&subnet), routed_(subnet.topology()), taken_(ib::kUnicastLids) {}
  std::vector<PortId> cabled_ends() const;
  void reserve(PortId id, Address address);
  bool choose_address(PortId id);
  void settle_clashes();
  void assign_lids();
  void assign_prefixes();

  Subnet* subnet_;
  RoutedSubnets routed_;
  std::unordered_map<Guid, Address> addresses_;  // The key is the port's GUID.
  std::vector<bool> taken_;                      // The index is a LID.
  bool has_repeats_ = false;                     // Two subnets have started with one LID.
  u16 lowest_free_ = 1;
  u16 highest_taken_ = 0;
  Lid own_lid_{};  // Ports must name some LID as their manager's.
};

}  // namespace uhca::model
