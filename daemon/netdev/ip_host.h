// An IpHost is a node as IP sees it: its interfaces, and the choice among them.
#pragma once

#include "daemon/ip/address_book.h"
#include "daemon/netdev/interface.h"
#include "daemon/netns/networks.h"

namespace uhca::daemon {

class IpHost {
 public:
  using Interface = netdev::Interface;

  // A software host has an interface on each addressed port, and a machine on each of its ports.
  static Result<std::unique_ptr<IpHost>> create(EventLoop& loop, u32 node,
                                                std::span<const std::unique_ptr<SubnetPort>> ports,
                                                const AddressBook& addresses,
                                                const EthernetSettings& settings,
                                                netdev::Surroundings& surroundings);

  const netdev::Surroundings& surroundings() const { return surroundings_; }
  // The Nth is ibN or roceN.
  const std::vector<std::unique_ptr<Interface>>& interfaces() const { return interfaces_; }
  // Gives each interface's MAC, or nothing if it is IPoIB's.
  std::vector<std::optional<ib::Mac>> macs() const;
  Interface* interface_with(const SocketAddress& address) const;
  // Gives the interface that has `peer` for a neighbour, on `port` unless that is null. Failing
  // that it gives an Ethernet one with a gateway that leads there.
  Interface* interface_towards(const SocketAddress& peer, const SubnetPort* port) const;
  // Fails if the route to `peer` has a gateway on IPoIB. InfiniBand crosses none, and ARP cannot
  // find a port behind it.
  Result<> check_no_gateway(const SocketAddress& peer, const SubnetPort* port) const;
  // Gives the address from which to speak to `peer`, preferring those of `port`.
  std::optional<SocketAddress> source_for(const SocketAddress& peer, const SubnetPort& port) const;

  // Starts each interface that has an address, and attaches all to `network` unless that is null.
  Result<> start(const HostNetwork* network);

 private:
  explicit IpHost(netdev::Surroundings& surroundings) : surroundings_(surroundings) {}

  netdev::Surroundings& surroundings_;
  std::vector<std::unique_ptr<Interface>> interfaces_;
};

}  // namespace uhca::daemon
