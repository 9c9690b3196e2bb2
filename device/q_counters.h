// The counters of the transport's events on a port, which Linux shows in hw_counters.
#pragma once

#include <string_view>
#include <vector>

#include "hw/control/device.h"

namespace uhca::device {

// Returns those that the card's capabilities promise, under the names that Linux gives them.
Result<std::vector<std::pair<std::string_view, u32>>> query_q_counters(hw::Device& device, u8 port);

}  // namespace uhca::device
