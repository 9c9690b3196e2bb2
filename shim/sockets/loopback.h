// TCP and UDP between the hosts' addresses. All the hosts are this machine, so 198.19.x.y is
// 127.19.x.y to the kernel and 198.18.x.y is 127.18.x.y. An interface's IPv6 address is the
// IPv4-mapped form of the same.
#pragma once

#include "shim/sockets/interface.h"

namespace uhca::shim {

// An address on its way to the kernel.
class KernelAddress {
 public:
  KernelAddress(const sockaddr* address, socklen_t length);
  KernelAddress(const KernelAddress&) = delete;

  operator const sockaddr*() const { return address_; }
  socklen_t length() const { return length_; }

  // If the address is a host's, binds a socket that is not yet bound to this host's address on the
  // same network, so that the peer sees that and not 127.0.0.1.
  void bind_source(int fd) const;

 private:
  const sockaddr* address_;
  socklen_t length_;
  const Interface* interface_ = nullptr;  // It is null unless the address was translated.
  sockaddr_in6 storage_;
};

// Translates back, in place, what the kernel wrote into a buffer of `room` bytes.
void to_host_address(sockaddr* address, socklen_t room, const socklen_t* length);

}  // namespace uhca::shim
