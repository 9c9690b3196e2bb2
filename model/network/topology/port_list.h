// `ibnetdiscover -p` lists ports, and leaves their nodes to be inferred.
#pragma once

#include "model/network/topology/builder.h"

namespace uhca::model {

struct ListedPort {
  size_t line = 0;
  PortLine said;
};

// Adds the nodes in the order that the plain form has them, and then the cables. A port whose GUID
// the builder knows belongs to the node that has it.
Result<> add_port_list(TopologyBuilder& builder, std::span<const ListedPort> list);

}  // namespace uhca::model
