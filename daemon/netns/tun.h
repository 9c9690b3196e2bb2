// A Tun is an interface of the kernel's whose packets the daemon carries. The kernel keeps its
// addresses, routes and groups, as for any other, and the daemon follows them.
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
  enum File : u8 { kDevice, kRequests, kChanges, kIpv4Groups, kIpv6Groups, kCount };

  static Result<TunFiles> open();

  std::array<Fd, kCount> files;
};

class Tun {
 public:
  struct State {
    bool operator==(const State&) const = default;

    bool up = false;
    u32 mtu = 0;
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

  // The interface is called ibN, with the first free number, and begins down.
  static Result<std::unique_ptr<Tun>> create(EventLoop& loop, TunFiles files, Home home);

  const std::string& name() const { return name_; }
  Home home() const { return home_; }
  u32 index() const { return index_; }
  const State& state() const { return state_; }
  void on_change(std::function<void()> callback) { on_change_ = std::move(callback); }

  Result<> bring_up();
  Result<> set_mtu(u32 bytes) { return netlink_.set_mtu(index_, bytes); }
  Result<> set_carrier(bool present);
  // An IPv6 address is left out where the kernel has IPv6 turned off.
  Result<> add_address(const InterfaceAddress& address);
  // Gives the destination itself unless its route has a gateway.
  SocketAddress next_hop(const SocketAddress& destination);
  // Gives the source that the kernel would use, if it reaches `peer` by this interface and with no
  // gateway.
  std::optional<SocketAddress> direct_source(const SocketAddress& peer);
  // The kernel drops the packets for a new IPv6 address until a worker thread has given it a route.
  bool is_settling(const SocketAddress& address);

  int fd() const { return device_.get(); }
  // The packet lasts until the next call. EAGAIN means that there is none.
  std::expected<Packet, int> read();
  // The kernel drops what it does not want, as it would from a wire.
  void write(const Offload& offload, std::span<const ConstBytes> parts);
  // Learns the state again. The kernel reports a change of groups only to the link, by IGMP or MLD.
  void refresh();

 private:
  explicit Tun(TunFiles& files);

  Fd device_;
  RouteNetlink netlink_;
  Fd changes_;
  Fd ipv4_groups_;
  Fd ipv6_groups_;
  std::string name_;
  u32 index_ = 0;
  Home home_{};
  State state_;
  std::map<SocketAddress, SocketAddress> next_hops_;  // It goes by destination.
  std::function<void()> on_change_ = [] {};
  std::vector<u8> buffer_;
  EventLoop::Handle watch_;
};

}  // namespace uhca::daemon
