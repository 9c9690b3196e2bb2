// What a port's subnet management agent knows of it. A card without ib_virt has no other source.
#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "hw/control/device.h"

namespace uhca::device {

// It leaves out the limits that are the whole card's.
Result<ibv_port_attr> query_port_by_mad(hw::Device& device, u8 port);
Result<std::vector<ibv_gid>> query_gids_by_mad(hw::Device& device, u8 port);
Result<std::vector<u16>> query_pkeys_by_mad(hw::Device& device, u8 port, u32 count);

}  // namespace uhca::device
