// What an Ethernet function's port says of itself, and what follows from its GID table.
#pragma once

#include "hw/control/device.h"
#include "verbs/roce_peer.h"

namespace uhca::device {

Result<ibv_port_attr> query_ethernet_port(hw::Device& device);

// Checks an address as Linux does, and gives its peer if nobody need be asked: a group, the port
// itself, or a link-local GID of RoCE v1, which holds its MAC.
Result<std::optional<verbs::RocePeer>> find_evident_peer(hw::Device& device,
                                                         const ibv_ah_attr& address);

}  // namespace uhca::device
