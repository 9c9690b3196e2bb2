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

}  // namespace

std::vector<SubnetManager> find_subnet_managers(daemon::Fabric& fabric) {
  const auto backend = fabric.backend();
  auto managers = backend ? (*backend)->find_subnet_managers() : find_real_managers(fabric);
  for (SubnetManager& manager : managers) {
    if (manager.node && fabric.options().manager == daemon::SubnetManager::kOpenSm)
      manager.kind = "opensm";
  }
  return managers;
}

}  // namespace uhca::status
