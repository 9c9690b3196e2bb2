// The routes that hosts are given, judged by following them as kernels would.
#include <gtest/gtest.h>

#include <random>

#include "daemon/ip/gateways.h"

namespace uhca::daemon {
namespace {

using Subnets = std::vector<u32>;

class RoutedHosts {
 public:
  explicit RoutedHosts(const std::vector<Subnets>& layout) {
    for (const Subnets& subnets : layout) hosts_.push_back({.subnets = subnets});
    for (size_t index = 0; index < hosts_.size(); ++index)
      plans.push_back(plan_host_routes(hosts_, index));
  }

  // Returns how many subnets a packet crosses on its way to an interface, or zero if it is lost.
  u32 follow(u32 at, u32 target, u8 interface, sa_family_t family) const {
    const SocketAddress destination = address_of(target, interface, family);
    for (u32 crossed = 1; crossed <= hosts_.size(); ++crossed) {
      const auto next = next_host(at, destination, interface);
      if (next == target) return crossed;
      if (!next || !plans[*next].forwards) break;
      at = *next;
    }
    return 0;
  }

  std::vector<HostRoutes> plans;

 private:
  static SocketAddress address_of(u32 index, u8 interface, sa_family_t family) {
    const ipc::HostInterface owner{index + 1, interface};
    return family == AF_INET ? SocketAddress::ipv4(owner.ipv4())
                             : SocketAddress::of_ip_bytes(owner.ipv6());
  }

  // With no route, the packet leaves by the interface that has the destination's prefix.
  std::optional<u32> next_host(u32 at, SocketAddress wanted, u8 exit) const {
    const SocketAddress destination = wanted;
    for (const u8 interface : {0, 1}) {
      for (const IpRoute& route : plans[at].by_interface[interface]) {
        if (!route.network.is_neighbour(destination)) continue;
        exit = interface;
        wanted = route.gateway.value_or(destination);
      }
    }
    if (exit >= hosts_[at].subnets.size()) return std::nullopt;
    for (u32 index = 0; index < hosts_.size(); ++index) {
      for (u8 interface = 0; const u32 subnet : hosts_[index].subnets) {
        if (address_of(index, interface++, wanted.family) == wanted &&
            subnet == hosts_[at].subnets[exit]) {
          return index;
        }
      }
    }
    return std::nullopt;
  }

  std::vector<software::Host> hosts_;
};

// This is Floyd and Warshall's method. A distance of `far` means that there is no way.
std::vector<std::vector<u32>> distances_in(const std::vector<Subnets>& layout, u32 far) {
  std::vector distances(layout.size(), std::vector(layout.size(), far));
  for (size_t from = 0; from < layout.size(); ++from) {
    for (size_t to = 0; to < layout.size(); ++to) {
      if (std::ranges::find_first_of(layout[from], layout[to]) != layout[from].end())
        distances[from][to] = 1;
    }
  }
  for (size_t via = 0; via < layout.size(); ++via) {
    for (auto& row : distances) {
      for (size_t to = 0; to < layout.size(); ++to)
        row[to] = std::min(row[to], row[via] + distances[via][to]);
    }
  }
  return distances;
}

TEST(HostRoutes, ReachesEveryAddressByAShortestWay) {
  constexpr u32 kFar = 1000;
  for (u32 seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    const auto any_subnet = [&] { return static_cast<u32>(random() % (2 + seed % 7)); };
    // The first two hosts keep subnet 0 from being one that needs no routes.
    std::vector<Subnets> layout{{0, 1}, {1}};
    while (layout.size() < 14) {
      layout.push_back(random() % 3 == 0 ? layout.back() : Subnets{any_subnet()});
      if (layout.back().size() == 1 && random() % 3 == 0) layout.back().push_back(any_subnet());
    }
    const RoutedHosts hosts(layout);
    const auto distances = distances_in(layout, kFar);
    for (u32 from = 0; from < layout.size(); ++from) {
      for (u32 to = 0; to < layout.size(); ++to) {
        if (from == to || distances[0][from] == kFar) continue;
        for (size_t interface = 0; interface < layout[to].size(); ++interface) {
          for (const sa_family_t family : {AF_INET, AF_INET6}) {
            ASSERT_EQ(hosts.follow(from, to, interface, family), distances[from][to] % kFar)
                << "seed " << seed << ", from " << from << " to " << to;
          }
        }
      }
    }
  }
}

TEST(HostRoutes, LeavesRailsAlone) {
  for (const HostRoutes& plan : RoutedHosts({{0, 1}, {0, 1}, {0}, {0, 0}, {2}, {}}).plans)
    EXPECT_TRUE(!plan.forwards && plan.by_interface[0].empty() && plan.by_interface[1].empty());
}

TEST(HostRoutes, CoversNeighbouringAddressesWithFewPrefixes) {
  std::vector<Subnets> layout(648, Subnets{0});
  std::fill(layout.begin() + 324, layout.end(), Subnets{1});
  layout[323] = {0, 1};
  const RoutedHosts hosts(layout);
  EXPECT_LT(hosts.plans[0].by_interface[0].size(), 32U);
  for (u32 to = 324; to < 648; ++to) EXPECT_EQ(hosts.follow(0, to, 0, AF_INET), 2U) << to;
}

}  // namespace
}  // namespace uhca::daemon
