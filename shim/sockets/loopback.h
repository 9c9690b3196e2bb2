// TCP and UDP between the hosts' addresses. All the hosts are this machine, so 198.19.x.y is
// 127.19.x.y to the kernel, and a host's IPv6 address is the IPv4-mapped form of the same.
#pragma once

#include <netinet/in.h>

namespace uhca::shim {

// An address on its way to the kernel.
class KernelAddress {
 public:
  KernelAddress(const sockaddr* address, socklen_t length);
  KernelAddress(const KernelAddress&) = delete;

  operator const sockaddr*() const { return address_; }
  socklen_t length() const { return length_; }
  bool translated() const { return address_ == reinterpret_cast<const sockaddr*>(&storage_); }

 private:
  const sockaddr* address_;
  socklen_t length_;
  sockaddr_in6 storage_;
};

// Translates back, in place, what the kernel wrote into a buffer of `room` bytes.
void to_host_address(sockaddr* address, socklen_t room, const socklen_t* length);

}  // namespace uhca::shim
