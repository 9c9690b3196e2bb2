// ib0 and ib1 in the answers of route netlink, which is how `ip` and some language runtimes list
// interfaces.
#pragma once

#include <sys/socket.h>

#include "base/types.h"

namespace uhca::shim {

// Takes note of a new NETLINK_ROUTE socket.
void watch_route_netlink(int fd);

// Stores a socket's address as a system call does. The kernel's own port ID is zero.
void put_netlink_address(u32 port_id, void* buffer, socklen_t room, socklen_t& length);

// Looks at a message on its way to the kernel. True if the shim has answered it alone.
bool intercept_netlink_request(int fd, ConstBytes request);

// Delivers the shim's part of an answer, which comes before the kernel's. False if there is none.
bool deliver_netlink_answer(int fd, msghdr& message, int flags, ssize_t& result);

}  // namespace uhca::shim
