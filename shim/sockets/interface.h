// The ib0 that a software host would have. It exists only in the answers that the shim gives: to
// getifaddrs and if_nametoindex, to interface ioctls, to route netlink, and in sysfs.
#pragma once

#include <netinet/in.h>

#include "ipc/addresses.h"
#include "shim/shim.h"

namespace uhca::shim {

inline constexpr size_t kHardwareAddressBytes = 20;  // IPoIB's: a QP number and a GID

struct Interface {
  in_addr ipv4() const { return {htonl(ipc::kIpv4Networks[0] | host_number)}; }
  static in_addr netmask() { return {htonl(~ipc::kHostMask)}; }
  static in_addr broadcast() { return {htonl(ipc::kIpv4Networks[0] | ipc::kHostMask)}; }

  u32 host_number = 0;
  u32 flags = 0;  // IFF_*
  std::array<u8, kHardwareAddressBytes> hardware_address{};
};

// nullptr outside a software fabric.
const Interface* interface();

inline bool names_interface(const char* name) {
  return name != nullptr && std::strcmp(name, ipc::kInterfaceNames[0]) == 0 &&
         interface() != nullptr;
}

}  // namespace uhca::shim
