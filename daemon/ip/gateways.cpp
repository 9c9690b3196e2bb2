#include "daemon/ip/gateways.h"

#include <algorithm>
#include <bit>
#include <map>

namespace uhca::daemon {
namespace {

using HostList = std::span<const software::Host>;

// A packet leaves by one of our interfaces, for a gateway or else straight for its destination.
struct FirstHop {
  bool operator==(const FirstHop&) const = default;

  u8 interface = 0;
  std::optional<ipc::HostInterface> gateway;
};

bool is_in(const software::Host& host, u32 subnet) {
  return std::ranges::count(host.subnets, subnet) != 0;
}

// Returns the number of the host's first interface in the subnet, of which it must have one.
u8 interface_in(const software::Host& host, u32 subnet) {
  return std::ranges::find(host.subnets, subnet) - host.subnets.begin();
}

// A host is a gateway if each of its two subnets has a host that the other lacks.
bool is_gateway(HostList hosts, const software::Host& host) {
  const auto has_own_host = [hosts](u32 subnet, u32 other) {
    return std::ranges::any_of(
        hosts, [=](const auto& each) { return is_in(each, subnet) && !is_in(each, other); });
  };
  return host.subnets.size() == 2 && has_own_host(host.subnets[0], host.subnets[1]) &&
         has_own_host(host.subnets[1], host.subnets[0]);
}

// Returns, for each host that `own` can reach, the neighbour with which the shortest way begins.
// Among equals that is the first in the topology.
std::vector<std::optional<FirstHop>> find_first_hops(HostList hosts, const software::Host& own) {
  std::map<u32, std::vector<u32>> unsearched;  // It has the indices of each subnet's hosts.
  for (u32 index = 0; index < hosts.size(); ++index) {
    for (const u32 subnet : hosts[index].subnets) unsearched[subnet].push_back(index);
  }
  std::vector<std::optional<FirstHop>> hops(hosts.size());
  std::vector<std::pair<u32, std::optional<FirstHop>>> queue;
  queue.reserve(unsearched.size());
  for (const u32 subnet : own.subnets) queue.emplace_back(subnet, std::nullopt);
  for (size_t next = 0; next < queue.size(); ++next) {
    const auto [subnet, way_in] = queue[next];
    for (const u32 index : std::exchange(unsearched[subnet], {})) {
      if (hops[index]) continue;
      const ipc::HostInterface neighbour{index + 1, interface_in(hosts[index], subnet)};
      hops[index] = way_in ? *way_in : FirstHop{interface_in(own, subnet), neighbour};
      for (const u32 further : hosts[index].subnets) queue.emplace_back(further, hops[index]);
    }
  }
  return hops;
}

std::array<SocketAddress, 2> addresses_of(ipc::HostInterface owner) {
  return {SocketAddress::ipv4(owner.ipv4()), SocketAddress::of_ip_bytes(owner.ipv6())};
}

// Covers `count` hosts' addresses, from `first` on, with the fewest prefixes.
void add_range(HostRoutes& plan, ipc::HostInterface first, u32 count, const FirstHop& hop) {
  while (count != 0) {
    const int host_bits = std::countr_zero(first.host | std::bit_floor(count));
    for (const size_t family : {0, 1}) {
      const SocketAddress address = addresses_of(first)[family];
      plan.by_interface[hop.interface].push_back(
          {{address, static_cast<u8>(address.ip_bytes().size() * 8 - host_bits)},
           hop.gateway ? std::optional(addresses_of(*hop.gateway)[family]) : std::nullopt});
    }
    first.host += 1U << host_bits;
    count -= 1U << host_bits;
  }
}

}  // namespace

HostRoutes plan_host_routes(HostList hosts, size_t index) {
  hosts = hosts.first(std::min<size_t>(hosts.size(), ipc::kMaxHostNumber));
  if (index >= hosts.size() || hosts[index].subnets.empty()) return {};
  const software::Host& own = hosts[index];
  const auto hops = find_first_hops(hosts, own);
  bool is_one_network = true;
  for (size_t other = 0; other < hosts.size(); ++other)
    is_one_network &= !hops[other] || hosts[other].subnets[0] == own.subnets[0];
  if (is_one_network) return {};

  // This gives nothing for an address that needs no route, or that no route could reach.
  const auto hop_to = [&](size_t other, u8 interface) -> std::optional<FirstHop> {
    if (other == index || interface >= hosts[other].subnets.size()) return std::nullopt;
    const u32 subnet = hosts[other].subnets[interface];
    if (!is_in(own, subnet)) return hops[other];
    const u8 exit = interface_in(own, subnet);
    return exit != interface ? std::optional(FirstHop{exit}) : std::nullopt;
  };
  HostRoutes plan{.forwards = is_gateway(hosts, own)};
  for (const u8 interface : {0, 1}) {
    for (u32 first = 0, end = 0; first < hosts.size(); first = end) {
      const std::optional<FirstHop> hop = hop_to(first, interface);
      while (end < hosts.size() && hop_to(end, interface) == hop) ++end;
      if (hop) add_range(plan, {first + 1, interface}, end - first, *hop);
    }
  }
  for (std::vector<IpRoute>& routes : plan.by_interface)
    std::ranges::stable_partition(routes, [](const IpRoute& route) { return !route.gateway; });
  return plan;
}

}  // namespace uhca::daemon
