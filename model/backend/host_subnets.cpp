#include "model/backend/host_subnets.h"

#include <algorithm>
#include <map>

#include "model/network/topology/subnets.h"

namespace uhca::model {
namespace {

void number_host_subnets(const Topology& topology, std::span<software::Host> hosts) {
  if (std::ranges::none_of(hosts, [](const auto& host) { return host.cabled_ports.size() > 1; }))
    return;
  std::map<PortId, u32> numbers;
  for (u32 number = 0; const Members& subnet : find_subnets(topology)) {
    for (const Member& member : subnet) numbers[member.port] = number;
    ++number;
  }
  for (software::Host& host : hosts) {
    for (const u8 port : host.cabled_ports)
      host.subnets.push_back(numbers.at({NodeId{host.node}, port}));
  }
}

}  // namespace

std::vector<software::Host> list_hosts(const Topology& topology, bool routes_ip) {
  std::vector<software::Host> hosts;
  for (u32 index = 0; index < topology.nodes.size(); ++index) {
    const TopologyNode& node = topology.nodes[index];
    if (node.kind != NodeKind::kHost) continue;
    auto& host = hosts.emplace_back(index, node.name, node.elsewhere);
    if (topology.is_ethernet) host.functions = node.port_count();
    for (u8 number = 1; number <= node.port_count(); ++number) {
      if (node.ports[number].peer) host.cabled_ports.push_back(number);
    }
  }
  if (routes_ip) number_host_subnets(topology, hosts);
  return hosts;
}

}  // namespace uhca::model
