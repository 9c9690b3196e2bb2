// These carry out `uhca link` and `uhca node` on a software fabric. A zero byte ends each name.
#pragma once

#include "base/text.h"
#include "model/network/fabric.h"
#include "software/backend.h"

namespace uhca::model {

inline std::vector<std::string_view> split_names(std::string_view text) {
  std::vector<std::string_view> names;
  while (!text.empty()) names.push_back(take_until(text, {"\0", 1}));
  return names;
}

// Finds NODE:PORT, or NODE, for which the port's number is 0.
Result<PortId> find_part(const Topology& topology, std::string_view name);

// Each changes all that is named, or nothing if one name is bad.
Result<> change_links(Fabric& fabric, const ipc::LinkRequest& change, std::string_view names);
Result<std::string> change_nodes(Fabric& fabric, const ipc::NodeRequest& change,
                                 std::string_view names);

}  // namespace uhca::model
