// An Ethernet fabric's *uplink* is its one cable to a real Ethernet. The node at the far end, the
// *outside*, stands for every station there.
#pragma once

#include "model/network/topology/topology.h"

namespace uhca::model {

// Takes away the cables to other machines' nodes, and adds the outside as the last node. Its cable
// leads to the first host's switch, or to the host if this machine runs no such switch. Fails if a
// host's first cable does not lead there, and warns if its second does not.
Result<> add_outside(Topology& topology, const std::function<void(std::string_view)>& warn);

// Returns this machine's end of the uplink, if the fabric has one.
std::optional<PortId> find_uplink(const Topology& topology);

}  // namespace uhca::model
