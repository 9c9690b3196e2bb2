// These tell `uhca status` about a software fabric.
#pragma once

#include "model/network/fabric.h"
#include "software/backend.h"

namespace uhca::model {

status::Node describe_node(const Fabric& fabric, NodeId id);

}  // namespace uhca::model
