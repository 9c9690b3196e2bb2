// An IpHost is a node as IP sees it: its interfaces, and the choice among them.
#pragma once

#include "daemon/ip/address_book.h"
#include "daemon/ipoib/interface.h"
#include "daemon/netns/networks.h"

namespace uhca::daemon {

class IpHost {
 public:
  using Interface = ipoib::Interface;

  // A software host has an interface on each addressed port, and a machine on each of its ports.
  IpHost(EventLoop& loop, u32 node, std::span<const std::unique_ptr<SubnetPort>> ports,
         const AddressBook& addresses, ipoib::Surroundings& surroundings);

  const ipoib::Surroundings& surroundings() const { return surroundings_; }
  // The Nth is ibN.
  const std::vector<std::unique_ptr<Interface>>& interfaces() const { return interfaces_; }
  Interface* interface_with(const SocketAddress& address) const;
  // Gives the interface that has `peer` for a neighbour, on `port` unless that is null.
  Interface* interface_towards(const SocketAddress& peer, const SubnetPort* port) const;
  // Fails if the route to `peer` has a gateway. No RDMA crosses one, and ARP cannot find a port
  // behind it.
  Result<> check_no_gateway(const SocketAddress& peer, const SubnetPort* port) const;
  // Gives the address from which to speak to `peer`, preferring those of `port`.
  std::optional<SocketAddress> source_for(const SocketAddress& peer, const SubnetPort& port) const;

  // Starts each interface that has an address, and attaches all to `network` unless that is null.
  Result<> start(const HostNetwork* network);

 private:
  ipoib::Surroundings& surroundings_;
  std::vector<std::unique_ptr<Interface>> interfaces_;
};

}  // namespace uhca::daemon
