// RouteNetlink does what `ip link`, `ip address` and `ip route get` do, in its socket's namespace.
// The kernel answers inside the call that asks, so nothing here waits.
#pragma once

#include <functional>

#include "base/fd.h"
#include "daemon/ip/socket_address.h"

struct nlmsghdr;

namespace uhca::daemon {

class RouteNetlink {
 public:
  struct LinkState {
    bool up = false;
    u32 mtu = 0;
  };

  struct Route {
    u32 index = 0;
    std::optional<SocketAddress> gateway;
    std::optional<SocketAddress> source;
    bool is_local = false;  // It ends at this host.
  };

  // The socket hears the notices of `groups`, which are RTMGRP_* bits.
  static Result<Fd> open_socket(u32 groups);
  explicit RouteNetlink(Fd socket) : socket_(std::move(socket)) {}

  // Each of these takes an interface's index.
  Result<> bring_up(u32 index);
  Result<> set_mtu(u32 index, u32 bytes);
  Result<> add_address(u32 index, const InterfaceAddress& address);
  Result<LinkState> link_state(u32 index);
  Result<std::vector<InterfaceAddress>> addresses(u32 index);
  // With an index of zero the kernel chooses the interface. With no route the result is empty.
  Route route(u32 index, const SocketAddress& destination);

 private:
  using Reader = std::function<void(const nlmsghdr& answer)>;

  Result<> ask(nlmsghdr& request, std::string_view purpose, Reader read = [](const nlmsghdr&) {});

  Fd socket_;
  u32 sequence_ = 0;
};

}  // namespace uhca::daemon
