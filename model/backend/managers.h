// These tell the daemon about the subnet managers of a software fabric.
#pragma once

#include "model/network/fabric.h"
#include "software/backend.h"

namespace uhca::model {

std::vector<status::SubnetManager> find_subnet_managers(const Fabric& fabric);

}  // namespace uhca::model
