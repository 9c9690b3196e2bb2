// NETLINK_RDMA, which iproute2's `rdma` speaks. Such a socket is a connection to the daemon, which
// sends its answers as bare netlink messages. So poll, MSG_PEEK and MSG_TRUNC need no help.
#pragma once

#include <sys/socket.h>

#include <span>

namespace uhca::shim {

bool is_rdma_netlink(int fd);

// Each of these behaves as its system call does. The first is socket(), and the second both bind()
// and connect().
int open_rdma_netlink(int type);
int address_rdma_netlink(const sockaddr* address, socklen_t length);
int name_rdma_netlink(sockaddr* address, socklen_t* length);
ssize_t send_rdma_netlink(int fd, std::span<const iovec> parts);

// Amends the result of a receive, and the sender that it stored in a buffer of `room` bytes.
ssize_t received_rdma_netlink(int fd, ssize_t result, sockaddr* from, socklen_t room,
                              socklen_t* length);

}  // namespace uhca::shim
