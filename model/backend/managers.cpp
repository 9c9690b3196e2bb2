#include "model/backend/managers.h"

#include <algorithm>
#include <map>

#include "model/network/topology/subnets.h"

namespace uhca::model {
namespace {

// The master of a subnet is the manager that most of its ports name. A standby's port has IsSM too,
// and a master that was cut off still names itself when it comes back.
std::optional<status::SubnetManager> master_of(const Subnet& subnet, const Members& members) {
  std::map<Lid, size_t> followers;
  std::vector<PortId> claimants;
  bool has_far_nodes = false;
  for (const auto& [id, hops] : members) {
    const EndPort& end = subnet.end(id);
    has_far_nodes |= subnet.topology()[id.node].elsewhere;
    if (end.sm_lid == Lid{}) continue;
    ++followers[end.sm_lid];
    if ((end.capabilities & ib::kIsSm) != 0 && end.sm_lid == end.lid) claimants.push_back(id);
  }
  if (!claimants.empty()) {
    const PortId master =
        std::ranges::max(claimants, {}, [&](PortId id) { return followers[subnet.end(id).lid]; });
    return {{"external", raw(subnet.end(master).lid), raw(master.node)}};
  }
  if (!has_far_nodes || followers.empty()) return std::nullopt;
  // The master is on another machine, unless the LID is that of a manager that has ended here.
  const Lid named =
      std::ranges::max_element(followers, {}, [](const auto& each) { return each.second; })->first;
  const auto has_lid = [&](const Member& member) { return subnet.end(member.port).lid == named; };
  if (std::ranges::any_of(members, has_lid)) return std::nullopt;
  return {{"external", raw(named)}};
}

}  // namespace

std::vector<status::SubnetManager> find_subnet_managers(const Fabric& fabric) {
  if (fabric.managed_statically()) return {{"static"}};
  const Topology& topology = fabric.topology();
  const Subnet& subnet = fabric.subnet();
  // We cannot see a link between two nodes of other machines, so we take it to be up.
  std::vector<Members> parts = find_subnets(topology, [&](PortId id) {
    return subnet[id].link_up() ||
           (topology[id.node].elsewhere && topology[subnet[id].peer->node].elsewhere);
  });

  // Failures may have split a subnet, and its largest part then comes first.
  std::map<PortId, size_t> subnet_of_part;
  for (const Members& part : parts) subnet_of_part[part.front().port] = 0;
  const std::vector<Members> wholes = find_subnets(topology);
  for (size_t index = 0; index < wholes.size(); ++index) {
    for (const auto& [id, hops] : wholes[index]) {
      if (subnet_of_part.contains(id)) subnet_of_part[id] = index;
    }
  }
  std::ranges::stable_sort(parts, {}, [&](const Members& part) {
    return std::pair{subnet_of_part.at(part.front().port), -std::ssize(part)};
  });

  std::vector<status::SubnetManager> managers;
  for (const Members& part : parts) {
    if (auto master = master_of(subnet, part)) managers.push_back(std::move(*master));
  }
  return managers;
}

}  // namespace uhca::model
