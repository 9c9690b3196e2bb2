// A Tun is an interface of the kernel's whose packets the daemon carries. The kernel keeps its
// addresses, routes and groups, as for any other, and the daemon follows them. It also follows the
// interface itself, if the user moves it to another namespace.
#pragma once

#include <functional>
#include <map>

#include "base/event_loop.h"
#include "daemon/netns/route_netlink.h"

namespace uhca::daemon {

// This goes before each packet, and says what work on it is left. It is virtio_net_hdr, whose
// header file a C++ compiler cannot read.
struct Offload {
  static constexpr u8 kNeedsChecksum = 1;
  static constexpr u8 kChecksumHolds = 2;
  static constexpr u8 kWhole = 0;
  static constexpr u8 kTcpOverIpv4 = 1;
  static constexpr u8 kTcpOverIpv6 = 4;

  bool needs_checksum() const { return (flags & kNeedsChecksum) != 0; }

  u8 flags = 0;
  u8 segmentation = kWhole;
  u16 header_bytes = 0;
  u16 segment_bytes = 0;
  u16 checksum_start = 0;
  u16 checksum_offset = 0;  // It counts from the start.
};

// These stay with the network namespace in which they were opened, whoever comes to hold them.
struct TunFiles {
  enum File : u8 { kDevice, kRequests, kChanges, kIpv4Groups, kIpv6Groups, kRawIpv4, kCount };

  static Result<TunFiles> open();
  static Result<TunFiles> open_in(const Fd& network_namespace);

  std::array<Fd, kCount> files;
};

class Tun {
 public:
  struct State {
    bool operator==(const State&) const = default;

    bool up = false;
    u32 mtu = 0;
    std::string name;      // It is empty unless the interface is where it was made.
    u32 times_up = 0;      // The interface has come up this often.
    std::string why_lost;  // It has moved, and the daemon cannot follow.
    std::vector<InterfaceAddress> addresses;
    std::vector<SocketAddress> groups;
  };

  struct Packet {
    Offload offload;
    ConstBytes bytes;
  };

  // In a namespace of our own the interface outlives the Tun, and the kernel removes both later.
  // Removing it at once would keep the daemon waiting for tens of milliseconds.
  enum class Home : u8 { kOwnNamespace, kMachine };

  // The interface is called ibN, with the first free number, and begins down. With a MAC it is an
  // Ethernet device called roceN, whose neighbours are still the daemon's to find.
  static Result<std::unique_ptr<Tun>> create(EventLoop& loop, TunFiles files, Home home,
                                             const std::optional<ib::Mac>& mac);

  const std::string& name() const { return state_.name; }
  bool has_moved() const { return has_moved_; }
  Home home() const { return home_; }
  u32 index() const { return index_; }
  const State& state() const { return state_; }
  void on_change(std::function<void()> callback) { on_change_ = std::move(callback); }

  Result<> bring_up();
  Result<> set_mtu(u32 bytes) { return netlink_.set_mtu(index_, bytes); }
  Result<> set_carrier(bool present);
  // An IPv6 address is left out where the kernel has IPv6 turned off.
  Result<> add_address(const InterfaceAddress& address);
  // The kernel gets these each time that the interface comes up where it was made.
  void keep_route(const IpRoute& route) { routes_.push_back(route); }

  // Gives the destination itself unless the route of such a packet has a gateway.
  SocketAddress next_hop(const SocketAddress& source, const SocketAddress& destination);
  // Gives the gateway on this interface by which the kernel reaches `peer`, if there is one. For a
  // sender that `is_bound` to the interface, no other's routes count.
  std::optional<SocketAddress> gateway_to(const SocketAddress& peer, bool is_bound);
  // Gives the source that the kernel would use for `peer`, by whichever interface.
  std::optional<SocketAddress> source_for(const SocketAddress& peer);
  // Gives the source that the kernel would use, if it reaches `peer` by this interface and with no
  // gateway.
  std::optional<SocketAddress> direct_source(const SocketAddress& peer);
  // The kernel drops the packets for a new IPv6 address until a worker thread has given it a route.
  bool is_settling(const SocketAddress& address);

  int fd() const { return device_.get(); }
  // The packet lasts until the next call. EAGAIN means that there is none. A frame that is not IP
  // gives no bytes.
  std::expected<Packet, int> read();
  // The kernel drops what it does not want, as it would from a wire.
  void write(const Offload& offload, std::span<const ConstBytes> parts);
  // Has the kernel route a packet that is from one of its own addresses. Without CAP_NET_RAW, that
  // fails for IPv4.
  bool send_as_host(const SocketAddress& destination, ConstBytes packet);
  // Learns the state again. The kernel reports a change of groups only to the link, by IGMP or MLD.
  void refresh();

 private:
  Tun(EventLoop& loop, Fd device, Home home);

  Result<> settle_in(TunFiles& files);
  Result<> follow_move();

  EventLoop& loop_;
  Fd device_;
  RouteNetlink netlink_{Fd()};
  Fd changes_;
  Fd ipv4_groups_;
  Fd ipv6_groups_;
  Fd raw_ipv4_;
  u32 index_ = 0;
  Home home_;
  std::optional<ib::Mac> mac_;  // It is the one that the kernel has now.
  Fd first_namespace_;          // It is kept from the first move on.
  bool has_moved_ = false;
  State state_;
  std::vector<IpRoute> routes_;
  // It goes by source and destination.
  std::map<std::pair<SocketAddress, SocketAddress>, SocketAddress> next_hops_;
  std::function<void()> on_change_ = [] {};
  std::vector<u8> buffer_;
  EventLoop::Handle watch_;
};

}  // namespace uhca::daemon
