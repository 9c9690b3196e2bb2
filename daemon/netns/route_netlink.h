// RouteNetlink does what `ip link`, `ip address` and `ip route` do, in its socket's namespace.
// The kernel answers inside the call that asks, so nothing here waits.
#pragma once

#include <functional>

#include "base/fd.h"
#include "daemon/ip/gateways.h"

struct nlmsghdr;

namespace uhca::daemon {

class RouteNetlink {
 public:
  struct LinkState {
    bool up = false;
    u32 mtu = 0;
    std::string name;
    ib::Mac mac{};
  };

  // An index of zero names no interface.
  struct Question {
    SocketAddress to;
    std::optional<SocketAddress> from;
    u32 entry = 0;  // A packet that is being forwarded came in by this interface.
    u32 exit = 0;
  };

  struct Route {
    u32 index = 0;
    std::optional<SocketAddress> gateway;
    std::optional<SocketAddress> source;
    bool is_local = false;  // It ends at this host.
  };

  // The socket hears the notices of `groups`, which are RTMGRP_* bits.
  static Result<Fd> open_socket(u32 groups);
  // Empties such a socket, and says whether a notice had the interface down.
  static bool read_notices(const Fd& socket, u32 index);
  explicit RouteNetlink(Fd socket) : socket_(std::move(socket)) {}

  // Each of these takes an interface's index.
  Result<> bring_up(u32 index);
  Result<> stop_arp(u32 index);
  Result<> set_mtu(u32 index, u32 bytes);
  Result<> add_address(u32 index, const InterfaceAddress& address);
  // A route that the user adds for the same network takes precedence.
  Result<> add_route(u32 index, const IpRoute& route);
  Result<LinkState> link_state(u32 index);
  Result<std::vector<InterfaceAddress>> addresses(u32 index);

  // With no route the result is empty.
  Route route(const Question& question);

 private:
  using Reader = std::function<void(const nlmsghdr& answer)>;

  Result<> ask(nlmsghdr& request, std::string_view purpose, Reader read = [](const nlmsghdr&) {});

  Fd socket_;
  u32 sequence_ = 0;
};

}  // namespace uhca::daemon
