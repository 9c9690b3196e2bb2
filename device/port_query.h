// What firmware knows of a port. A card with ib_virt tells it through the virtual port, and any
// other through MADs.
#pragma once

#include <infiniband/verbs.h>

#include <string>
#include <vector>

#include "hw/control/device.h"

namespace uhca::device {

Result<ibv_port_attr> query_port(hw::Device& device, u8 port);
Result<std::vector<ibv_gid>> query_gids(hw::Device& device, u8 port);
Result<std::vector<u16>> query_pkeys(hw::Device& device, u8 port);
Result<std::string> query_node_description(hw::Device& device);

// Under the names that Linux gives them in sysfs.
Result<std::vector<std::pair<std::string_view, u64>>> query_counters(hw::Device& device, u8 port);

// Returns text such as "100 Gb/sec (4X EDR)". `attr` is what query_port() gave.
std::string describe_link_rate(hw::Device& device, u8 port, const ibv_port_attr& attr);

}  // namespace uhca::device
