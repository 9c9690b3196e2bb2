#include "model/backend/host_subnets.h"

#include <algorithm>
#include <map>

#include "model/network/topology/subnets.h"

namespace uhca::model {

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

}  // namespace uhca::model
