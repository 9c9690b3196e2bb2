// What a subnet manager can reach from its port.
#pragma once

#include "model/network/switching/subnet.h"

namespace uhca::model {

// This says how far a subnet manager has come with the cabled ports that it can reach.
struct BringUp {
  size_t active = 0;
  size_t total = 0;
  size_t nodes_seen = 0;  // This many nodes have answered a NodeInfo query.
  size_t nodes = 0;

  bool done() const { return active == total; }
};

BringUp bring_up(const Subnet& subnet, std::span<const PortId> managers);

// This is for a manager on each port of a host.
BringUp bring_up(const Subnet& subnet, NodeId host);

}  // namespace uhca::model
