// Which hosts the cables join, whatever the forwarding tables say. A path runs from a host through
// switches to a host, and never through a third host.
#pragma once

#include "cli/impact/network.h"

namespace uhca::impact {

u64 count_joined_pairs(const Network& network, When when);

// The failure may split a subnet into pieces, of which the one with the most hosts lives on.
// Returns the hosts that have a link now, and would have none to such a piece.
std::vector<u32> find_lost_hosts(const Network& network);

// This many pairs would lose their last path if one part alone failed.
struct Cuts {
  std::vector<u64> by_switch;
  std::vector<u64> by_cable;
};

Cuts count_cuts(const Network& network);

}  // namespace uhca::impact
