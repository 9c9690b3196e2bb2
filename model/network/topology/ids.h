// How the model names a node of the topology, and one of its ports.
#pragma once

#include <compare>

#include "base/types.h"

namespace uhca::model {

enum class NodeId : u32 {};

struct PortId {
  NodeId node{};
  u8 number = 0;  // Ports count from 1, and a switch's own port is 0.

  auto operator<=>(const PortId&) const = default;
};

// A host's card has one PCI function with all its InfiniBand ports, or one for each Ethernet port.
struct Function {
  // A node stands for its first function.
  constexpr Function(NodeId node, u8 index = 0) : node(node), index(index) {}

  // A function counts its own ports from 1.
  PortId port(u8 number) const { return {node, static_cast<u8>(index + number)}; }
  auto operator<=>(const Function&) const = default;

  NodeId node;
  u8 index;
};

}  // namespace uhca::model
