#include "daemon/netdev/ip_host.h"

namespace uhca::daemon {

Result<std::unique_ptr<IpHost>> IpHost::create(EventLoop& loop, u32 node,
                                               std::span<const std::unique_ptr<SubnetPort>> ports,
                                               const AddressBook& addresses,
                                               const EthernetSettings& settings,
                                               netdev::Surroundings& surroundings) {
  std::unique_ptr<IpHost> made(new IpHost(surroundings));
  const auto add = [&](SubnetPort& port) -> Result<> {
    const size_t number = made->interfaces_.size();
    auto own = addresses.listed_for(port.view().gids.at(0), number == 0);
    std::ranges::copy(addresses.host_addresses(node, number), std::back_inserter(own));
    made->interfaces_.push_back(
        TRY(Interface::create(loop, port, std::move(own), settings, surroundings)));
    return {};
  };
  if (const software::Host* host = addresses.host(node)) {
    for (const u8 number : host->addressed_ports()) TRY(add(*ports[number - 1]));
  } else {
    for (const auto& port : ports) TRY(add(*port));
  }
  return made;
}

std::vector<std::optional<ib::Mac>> IpHost::macs() const {
  std::vector<std::optional<ib::Mac>> all;
  for (const auto& interface : interfaces_) {
    const HardwareAddress address = interface->link_address();
    all.push_back(interface->is_ethernet() ? std::optional(std::get<ib::Mac>(address))
                                           : std::nullopt);
  }
  return all;
}

IpHost::Interface* IpHost::interface_with(const SocketAddress& address) const {
  for (const auto& interface : interfaces_) {
    if (interface->has_address(address)) return interface.get();
  }
  return nullptr;
}

IpHost::Interface* IpHost::interface_towards(const SocketAddress& peer,
                                             const SubnetPort* port) const {
  Interface* best = nullptr;
  std::tuple<bool, int, bool> best_rank{false, -1, false};
  for (const auto& interface : interfaces_) {
    const auto own = interface->address_near(peer);
    if (!own || (port != nullptr && &interface->port() != port)) continue;
    const bool active = interface->port().view().active;
    const std::tuple<bool, int, bool> rank{active && interface->is_route_to(peer),
                                           own->prefix_length, active};
    if (rank <= best_rank) continue;
    best_rank = rank;
    best = interface.get();
  }
  for (const auto& interface : interfaces_) {
    if (best == nullptr && interface->is_ethernet() &&
        (port == nullptr || &interface->port() == port) &&
        interface->gateway_to(peer, port != nullptr)) {
      best = interface.get();
    }
  }
  return best;
}

// Linux gives this error too, unless a resolver such as ibacm knows the peer's GID.
Result<> IpHost::check_no_gateway(const SocketAddress& peer, const SubnetPort* port) const {
  for (const auto& interface : interfaces_) {
    if (interface->is_ethernet() || (port != nullptr && &interface->port() != port)) continue;
    if (const auto gateway = interface->gateway_to(peer, port != nullptr)) {
      return fail(EADDRNOTAVAIL,
                  "{} is beyond the IP gateway {}, which forwards no RDMA: use an address in this "
                  "subnet or, if a router leads there, list its GID with --addresses",
                  peer.to_string(), gateway->to_string());
    }
  }
  return {};
}

std::optional<SocketAddress> IpHost::source_for(const SocketAddress& peer,
                                                const SubnetPort& port) const {
  if (const Interface* near = interface_towards(peer, &port)) {
    const auto own = near->address_near(near->is_ethernet() ? near->next_hop(peer) : peer);
    if (own && own->address.family == peer.family) return own->address;
  }
  for (const bool any_port : {false, true}) {
    for (const auto& interface : interfaces_) {
      for (const auto& [address, prefix_length] : interface->addresses()) {
        if (address.family == peer.family && !address.is_link_local() &&
            (any_port || &interface->port() == &port))
          return address;
      }
    }
  }
  return std::nullopt;
}

Result<> IpHost::start(const HostNetwork* network) {
  if (network != nullptr && network->forwards && interfaces_[0]->tun() == nullptr) {
    if (const Result<> allowed = check_forwarding_allowed(); !allowed)
      interfaces_[0]->port().hca().explain(allowed.error().message);
  }
  for (size_t index = 0; index < interfaces_.size(); ++index) {
    Interface& interface = *interfaces_[index];
    if (network != nullptr && interface.tun() == nullptr)
      TRY(interface.attach(*network->tuns[index]));
    if (!interface.addresses().empty()) TRY(interface.start());
  }
  return {};
}

}  // namespace uhca::daemon
