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

}  // namespace uhca::model
