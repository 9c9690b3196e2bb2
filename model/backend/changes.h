// These carry out `uhca link` and `uhca node` on a software fabric. A zero byte ends each name.
#pragma once

#include "model/network/fabric.h"
#include "software/backend.h"

namespace uhca::model {

// Finds NODE:PORT, or NODE, for which the port's number is 0.
Result<PortId> find_part(const Topology& topology, std::string_view name);

// Each changes all that is named, or nothing if one name is bad.
Result<> change_links(Fabric& fabric, const ipc::LinkRequest& change, std::string_view names);
Result<> change_nodes(Fabric& fabric, const ipc::NodeRequest& change, std::string_view names);

}  // namespace uhca::model
