#include <algorithm>

#include "daemon/status/describe.h"

namespace uhca::status {
namespace {

std::vector<SubnetManager> find_real_managers(daemon::Fabric& fabric) {
  for (const Port& port : describe_node(fabric, 0).ports) {
    if (port.sm_lid == 0) continue;
    return {{"external", port.sm_lid, port.sm_lid == port.lid ? std::optional(0U) : std::nullopt}};
  }
  return {};
}

// Only one program at a time can be the subnet manager of a port.
bool is_ours(daemon::Fabric& fabric, const SubnetManager& manager) {
  const auto backend = fabric.backend();
  return std::ranges::any_of(fabric.opensms(), [&](const auto& opensm) {
    if (!opensm || opensm->pid() == 0 || manager.node != opensm->node()) return false;
    return !backend ||
           (*backend)->describe(opensm->node()).ports[opensm->port() - 1].lid == manager.lid;
  });
}

}  // namespace

std::vector<SubnetManager> find_subnet_managers(daemon::Fabric& fabric) {
  const auto backend = fabric.backend();
  auto managers = backend ? (*backend)->find_subnet_managers() : find_real_managers(fabric);
  for (SubnetManager& manager : managers) {
    if (is_ours(fabric, manager)) manager.kind = "opensm";
  }
  return managers;
}

}  // namespace uhca::status
