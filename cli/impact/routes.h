// What the forwarding tables do with the traffic of all pairs of hosts. A route leads from one
// port of a host to one LID of another host, so a pair can have several.
#pragma once

#include <bitset>

#include "cli/impact/network.h"

namespace uhca::impact {

// No route from `sources` hosts arrives at this one.
struct Unreached {
  u32 host = 0;
  u32 sources = 0;
  u32 first_source = 0;
  u32 last_switch = kNone;  // A route from the first source ends here, if it has one.
};

// For each exit, a bit is set for each port of the next switch by which its routes go on to a
// third switch. Bit 0 stands for port 1.
using Turns = std::vector<std::bitset<256>>;

// All but the last two members count only the routes that arrive.
struct Routes {
  std::vector<u64> load;  // This many routes take each exit.
  Turns turns;
  std::vector<u64> pairs_by_switch;  // This many pairs have a route through each switch.
  std::vector<u64> pairs_by_cable;
  u64 disturbed = 0;  // This many pairs have a route through a failing cable.
  std::vector<Unreached> unreached;
  u64 looping = 0;  // This many pairs have a route that goes round for ever.
};

Routes follow_routes(const Network& network);

}  // namespace uhca::impact
