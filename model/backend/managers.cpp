#include "model/backend/managers.h"

#include <algorithm>

namespace uhca::model {

std::vector<status::SubnetManager> find_subnet_managers(const Fabric& fabric) {
  if (fabric.managed_statically()) return {{"static"}};
  const auto& nodes = fabric.topology().nodes;
  for (u32 index = 0; index < nodes.size(); ++index) {
    if (nodes[index].kind != NodeKind::kHost) continue;
    for (u8 number = 1; number <= nodes[index].port_count(); ++number) {
      // A standby manager's port has IsSM too, but it names another port as its master.
      const PortStatus port = fabric.status({NodeId{index}, number});
      if (port.is_sm && port.lid != Lid{} && port.sm_lid == port.lid) {
        return {{"external", raw(port.lid), index}};
      }
    }
  }
  const Lid master = fabric.status({fabric.topology().first_host(), 1}).sm_lid;
  if (master != Lid{} && std::ranges::any_of(nodes, &TopologyNode::elsewhere)) {
    return {{"external", raw(master)}};
  }
  return {};
}

}  // namespace uhca::model
