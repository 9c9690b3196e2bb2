#include "shim/sockets/loopback.h"

#include <sys/syscall.h>
#include <unistd.h>

namespace uhca::shim {
namespace {

// Element N stands for ibN's network.
constexpr std::array<u32, ipc::kMostInterfaces> kLoopbackNetworks{0x7f13'0000, 0x7f12'0000};

// Gives nothing unless the address stands for a host on a network that this host is on too.
std::optional<ipc::HostInterface> owner_of_loopback(in_addr_t stored) {
  const u32 address = ntohl(stored);
  const u32 host = address & ipc::kHostMask;
  const size_t number =
      std::ranges::find(kLoopbackNetworks, address - host) - kLoopbackNetworks.begin();
  if (host == 0 || interface_numbered(number) == nullptr) return std::nullopt;
  return ipc::HostInterface{host, static_cast<u8>(number)};
}

sockaddr_in6 loopback_of(sa_family_t family, ipc::HostInterface owner, in_port_t port) {
  sockaddr_in6 storage{.sin6_family = family, .sin6_port = port};
  const in_addr_t address = htonl(kLoopbackNetworks[owner.interface] | owner.host);
  if (family == AF_INET) {
    std::memcpy(reinterpret_cast<u8*>(&storage) + offsetof(sockaddr_in, sin_addr), &address,
                sizeof address);
  } else {
    storage.sin6_addr.s6_addr32[2] = htonl(0xffff);
    storage.sin6_addr.s6_addr32[3] = address;
  }
  return storage;
}

}  // namespace

KernelAddress::KernelAddress(const sockaddr* address, socklen_t length)
    : address_(address), length_(length) {
  if (address == nullptr || length < sizeof(sockaddr_in) || length > sizeof(sockaddr_storage))
    return;
  sockaddr_in in;
  std::memcpy(&in, address, sizeof in);
  auto owner =
      in.sin_family == AF_INET ? ipc::owner_of_ipv4(ntohl(in.sin_addr.s_addr)) : std::nullopt;
  if (in.sin_family == AF_INET6 && length >= sizeof storage_) {
    std::memcpy(&storage_, address, sizeof storage_);
    owner = ipc::owner_of_ipv6(std::to_array(storage_.sin6_addr.s6_addr));
  }
  if (owner) interface_ = interface_numbered(owner->interface);
  if (interface_ == nullptr) return;
  storage_ = loopback_of(in.sin_family, *owner, in.sin_port);
  address_ = reinterpret_cast<const sockaddr*>(&storage_);
  length_ = sizeof storage_;
}

void KernelAddress::bind_source(int fd) const {
  if (interface_ == nullptr) return;
  const KeptErrno kept;
  const sockaddr_in6 own = loopback_of(storage_.sin6_family, interface_->owner, 0);
  syscall(SYS_bind, fd, &own, sizeof own);  // The bind of another library might lead back here.
}

void to_host_address(sockaddr* address, socklen_t room, const socklen_t* length) {
  const size_t size = room > 0 ? std::min(room, *length) : 0;
  if (size == sizeof(sockaddr_in) && address->sa_family == AF_INET) {
    auto* in = reinterpret_cast<sockaddr_in*>(address);
    if (const auto owner = owner_of_loopback(in->sin_addr.s_addr))
      in->sin_addr.s_addr = htonl(owner->ipv4());
  } else if (size == sizeof(sockaddr_in6) && address->sa_family == AF_INET6) {
    in6_addr& in6 = reinterpret_cast<sockaddr_in6*>(address)->sin6_addr;
    if (!IN6_IS_ADDR_V4MAPPED(&in6)) return;
    if (const auto owner = owner_of_loopback(in6.s6_addr32[3]))
      std::ranges::copy(owner->ipv6(), in6.s6_addr);
  }
}

}  // namespace uhca::shim
