// Networks is the kernel's half of the hosts' IP: their TUN devices and, under --netns, their
// namespaces. These outlast a host's driver, so its programs keep them while a guest has the card.
#pragma once

#include <map>

#include "daemon/ip/address_book.h"
#include "daemon/netns/namespaces.h"

namespace uhca::daemon {

struct HostNetwork {
  HostNamespaces namespaces;               // They are empty in the machine's own network.
  std::vector<std::unique_ptr<Tun>> tuns;  // The Nth is for the host's Nth interface.
  bool forwards = false;                   // The topology makes the host a gateway.
};

class Networks {
 public:
  using Interfaces = std::span<const std::optional<ib::Mac>>;  // Those on Ethernet have a MAC.

  Networks(EventLoop& loop, const AddressBook& addresses, std::string runtime_directory)
      : loop_(loop), addresses_(addresses), runtime_directory_(std::move(runtime_directory)) {}

  // Gives null for a host that has no network yet.
  const HostNetwork* find(u32 node) const;
  // Makes a host's namespaces, unless it has them. Only a machine with real cards is called by
  // `own_name`.
  Result<> make_namespaces(u32 node, const std::string& own_name, Interfaces interfaces);
  // Makes the interfaces in the daemon's own namespace, which takes CAP_NET_ADMIN.
  Result<> use_machine(u32 node, Interfaces interfaces);

 private:
  Result<HostNetwork> make(const std::string& host_name, Interfaces interfaces,
                           const HostRoutes& plan);

  EventLoop& loop_;
  const AddressBook& addresses_;
  std::string runtime_directory_;
  NamespaceMaker maker_;
  std::optional<std::vector<std::string>> host_names_;
  std::map<u32, HostNetwork> hosts_;
};

}  // namespace uhca::daemon
