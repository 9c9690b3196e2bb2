#pragma once

#include "cli/impact/network.h"

namespace uhca::impact {

// Returns the routes that each exit to a switch would carry if every switch split the routes to
// each destination evenly among its exits on shortest paths. It reads no forwarding table.
std::vector<double> spread_evenly(const Network& network, When when);

}  // namespace uhca::impact
