// These tell `uhca status` about a software fabric.
#pragma once

#include "model/network/fabric.h"
#include "software/backend.h"

namespace uhca::model {

status::Node describe_node(const Fabric& fabric, NodeId id);
status::SubnetManager find_subnet_manager(const Fabric& fabric);

}  // namespace uhca::model
