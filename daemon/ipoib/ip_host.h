// An IpHost is a node as IP sees it: its interfaces and, under --netns, its namespaces.
#pragma once

#include "daemon/ip/address_book.h"
#include "daemon/ipoib/interface.h"
#include "daemon/netns/namespaces.h"

namespace uhca::daemon {

class IpHost {
 public:
  using Interface = ipoib::Interface;

  // A software host has an interface on each addressed port, and a machine on each of its ports.
  IpHost(EventLoop& loop, u32 node, std::span<const std::unique_ptr<SubnetPort>> ports,
         const AddressBook& addresses, const Interface::Wanted& wanted);

  // The Nth is ibN.
  const std::vector<std::unique_ptr<Interface>>& interfaces() const { return interfaces_; }
  Interface* interface_with(const SocketAddress& address) const;
  // Gives the interface that has `peer` for a neighbour, on `port` unless that is null.
  Interface* interface_towards(const SocketAddress& peer, const SubnetPort* port) const;
  // Gives the address from which to speak to `peer`, preferring those of `port`.
  std::optional<SocketAddress> source_for(const SocketAddress& peer, const SubnetPort& port) const;

  // Does nothing if the host has its namespaces already.
  Result<> make_namespaces(NamespaceMaker& maker, const std::string& host_name);
  const std::optional<HostNamespaces>& namespaces() const { return namespaces_; }
  // Gives the interfaces to the kernel in the daemon's own namespace, which takes CAP_NET_ADMIN.
  Result<> show_to_machine();
  // Starts each interface that has an address, and gives it to the kernel if there are namespaces.
  Result<> start();

 private:
  EventLoop& loop_;
  std::optional<HostNamespaces> namespaces_;
  std::vector<std::unique_ptr<Interface>> interfaces_;
  std::vector<std::unique_ptr<Tun>> unattached_;  // The Nth is for the Nth interface.
};

}  // namespace uhca::daemon
