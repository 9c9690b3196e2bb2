// An Interface is a port's ibN or roceN. It finds neighbours and answers them itself. The other IP
// packets go to and from the kernel if it has a Tun, and without one it only answers pings.
//
// It costs nothing until it is started, when it makes its Link.
#pragma once

#include "daemon/ip/address_book.h"
#include "daemon/netdev/discovery.h"
#include "daemon/netdev/outbox.h"
#include "daemon/netdev/surroundings.h"

namespace uhca::daemon::netdev {

class Interface {
 public:
  using Found = std::function<void(const Result<HardwareAddress>&)>;

  static Result<std::unique_ptr<Interface>> create(EventLoop& loop, SubnetPort& port,
                                                   std::vector<InterfaceAddress> addresses,
                                                   const EthernetSettings& settings,
                                                   Surroundings& surroundings);
  Interface(const Interface&) = delete;
  ~Interface();

  Result<> start();
  // Gives the kernel those addresses that have a prefix, and follows its own from then on. An
  // interface that gets none stays down, until its user brings it up. The Tun must outlive it.
  Result<> attach(Tun& tun);

  SubnetPort& port() const { return port_; }
  bool is_ethernet() const { return port_.view().is_ethernet(); }
  u32 mtu() const { return mtu_; }
  const Tun* tun() const { return tun_; }
  const std::vector<InterfaceAddress>& addresses() const { return addresses_; }
  bool has_address(const SocketAddress& address) const;
  // Gives the address with the longest prefix that takes `peer` in, or else the source of a
  // route that leads straight to it.
  std::optional<InterfaceAddress> address_near(const SocketAddress& peer) const;
  // Says whether the kernel's route to `peer` leads straight out of this interface.
  bool is_route_to(const SocketAddress& peer) const;
  // Gives the gateway if the route leads to one on this interface, as Tun::gateway_to() does. An
  // Ethernet interface falls back on those of its settings.
  std::optional<SocketAddress> gateway_to(const SocketAddress& peer, bool is_bound) const;

  SocketAddress next_hop(const SocketAddress& peer) const {
    return gateway_to(peer, true).value_or(peer.host());
  }

  // Gives the GID by which RDMA knows one of the interface's addresses.
  ib::Gid gid_for(const SocketAddress& own) const;
  HardwareAddress link_address() const;  // IPoIB's has no QP number until the start.
  bool has_carrier() const { return carrier_; }
  // These hear of a change to either of those, or to the Tun's state.
  Observers<>& changes() { return changes_; }

  // Finds a neighbour's port. `done` is called once and later, unless the token is dropped first.
  Result<ObserverToken> resolve(const SocketAddress& address, Duration patience, Found done);
  // Has each neighbour checked at its next use.
  void distrust_neighbours() { neighbours_.distrust(); }

 private:
  Interface(EventLoop& loop, SubnetPort& port, std::vector<InterfaceAddress> addresses,
            EthernetSettings settings, Surroundings& surroundings);
  ib::LinkLayer layer() const {
    return is_ethernet() ? ib::LinkLayer::kEthernet : ib::LinkLayer::kInfiniBand;
  }
  InterfaceAddress link_local_address() const;
  std::optional<SocketAddress> own_gateway_to(const SocketAddress& peer) const;

  void follow_link();
  void follow_kernel();
  void listen_to_groups();
  void receive(std::span<const Frame> frames);
  void receive_ip(const IpPacket& packet, const Frame& frame);
  void read_kernel();
  void set_reading(bool reading);
  Outbox::Recipient recipient_of(const IpPacket& packet);

  Result<> prepare_to_ask(const SocketAddress& address);
  static Failure unanswered(const SocketAddress& address);
  void ask_for(const SocketAddress& address);
  void hear(const Discovery& message, const Frame& frame);
  void announce();
  void say(Discovery message, std::optional<Outbox::Recipient> to = std::nullopt);
  void settle(const SocketAddress& address, const std::optional<HardwareAddress>& link);
  void report_unreachable(const IpPacket& packet);
  void complain_if_failed(const Result<>& outcome);

  void follow_addresses();
  void follow_mtu();
  Result<ib::Mac> find_mac(const ib::Gid& peer);

  EventLoop& loop_;
  SubnetPort& port_;
  EthernetSettings settings_;
  Surroundings& surroundings_;
  // The daemon serves these by itself, since they were never given to a kernel.
  std::vector<InterfaceAddress> kept_;
  std::vector<InterfaceAddress> addresses_;  // These are the kernel's, and then the kept ones.
  u32 times_up_in_kernel_ = 0;
  Duration room_poll_{};  // It grows while the send queue stays full.
  bool carrier_ = true;
  u32 mtu_;
  Link::State link_state_ = Link::State::kJoining;
  bool has_been_up_ = false;
  Observers<> changes_;
  Observers<const SocketAddress&, const Result<HardwareAddress>&> searches_;
  Tun* tun_ = nullptr;
  Coalescer coalescer_;
  std::unique_ptr<Link> link_;
  Neighbours neighbours_;
  std::optional<Outbox> outbox_;
  EventLoop::Handle reading_;
  EventLoop::Handle awaiting_room_;
  EventLoop::Handle announcing_;
};

}  // namespace uhca::daemon::netdev
