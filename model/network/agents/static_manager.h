// The subnet manager of `--sm static`, which writes the nodes' tables directly and sends no MAD.
#pragma once

#include "model/network/switching/subnet.h"

namespace uhca::model {

// Numbers the cabled host ports from LID 1, and then the switches.
Result<> assign_lids(Subnet& subnet);

// Routes by shortest paths over the links that are up, spans them with a tree for multicast, and
// makes their ports active.
void route_and_activate(Subnet& subnet);

// Removes the multicast tree, so that switches follow their multicast forwarding tables alone.
void stop_flooding(Subnet& subnet);

}  // namespace uhca::model
