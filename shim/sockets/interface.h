// The ib0 and ib1, or roce0 and roce1, that a software host would have. They exist only in the
// answers that the shim gives: to getifaddrs and if_nametoindex, to interface ioctls, to route
// netlink, and in sysfs.
#pragma once

#include <net/if_arp.h>
#include <netinet/in.h>

#include "ipc/addresses.h"
#include "shim/shim.h"

namespace uhca::shim {

inline constexpr size_t kHardwareAddressBytes = 20;  // IPoIB's: a QP number and a GID

struct Interface {
  const char* name() const { return ipc::interface_names(is_ethernet)[owner.interface]; }
  u16 hardware_type() const { return is_ethernet ? ARPHRD_ETHER : ARPHRD_INFINIBAND; }
  ConstBytes hardware_address() const {
    return std::span(address_bytes).first(is_ethernet ? 6 : kHardwareAddressBytes);
  }
  u32 index() const { return ipc::kInterfaceIndex + owner.interface; }
  in_addr ipv4() const { return {htonl(owner.ipv4())}; }
  static in_addr netmask() { return {htonl(~ipc::kHostMask)}; }
  in_addr broadcast() const { return {htonl(owner.ipv4() | ipc::kHostMask)}; }

  ipc::HostInterface owner;
  bool is_ethernet = false;
  u32 mtu = 0;
  u32 flags = 0;  // IFF_*
  std::array<u8, kHardwareAddressBytes> address_bytes{};
};

// Element N is ibN. There are none outside a software fabric, and none in a node's own network
// namespace, where the kernel has the real ones.
std::span<const Interface> interfaces();

// These return nullptr for any interface but those. They read no file for a name or an index that
// cannot be one of them.
const Interface* interface_numbered(size_t number);  // The number is the N of ibN.
const Interface* interface_named(const char* name);
inline const Interface* interface_with_index(u32 index) {
  return interface_numbered(index - ipc::kInterfaceIndex);
}

}  // namespace uhca::shim
