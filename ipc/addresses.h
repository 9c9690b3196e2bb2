// The IP addresses of a software fabric's hosts.
#pragma once

#include <array>
#include <optional>

#include "base/types.h"

namespace uhca::ipc {

// A host has ib0 on its first port that has a cable, and ib1 if a second one has a cable too.
// On Ethernet they are roce0 and roce1, which no interface of the machine's own is likely to be.
inline constexpr size_t kMostInterfaces = 2;
constexpr std::array<const char*, kMostInterfaces> interface_names(bool is_ethernet) {
  return is_ethernet ? std::array{"roce0", "roce1"} : std::array{"ib0", "ib1"};
}

// Outside a namespace the shim gives ib0 this index, far from any that the kernel gives out.
inline constexpr u32 kInterfaceIndex = 0x7568;
inline constexpr u32 kInterfaceMtu = 4092;  // It is IPoIB's.

// In an interface's sysfs directory: the host's number, from 1, which ends all its addresses.
inline constexpr const char* kHostNumberFile = "uhca_host_number";

// Each interface has a network of its own. 198.18.0.0/15 is set aside for testing networks.
inline constexpr std::array<u32, kMostInterfaces> kIpv4Networks{0xc613'0000, 0xc612'0000};
inline constexpr u8 kIpv4PrefixLength = 16;
inline constexpr u8 kIpv6PrefixLength = 64;
inline constexpr u32 kHostMask = 0xffff;
inline constexpr u32 kMaxHostNumber = kHostMask - 1;

struct HostInterface {
  bool operator==(const HostInterface&) const = default;

  constexpr u32 ipv4() const { return kIpv4Networks[interface] | host; }
  // The networks are unique local ones: fd75:6863:6100::/64 and fd75:6863:6100:1::/64.
  constexpr std::array<u8, 16> ipv6() const {
    return {0xfd, 'u', 'h', 'c', 'a', 0, 0, interface, 0, 0, 0, 0, 0, 0, u8(host >> 8), u8(host)};
  }

  u32 host = 0;      // This is the host's number.
  u8 interface = 0;  // This is the N of ibN or roceN.
};

// Both give nothing for an address outside the networks.
constexpr std::optional<HostInterface> owner_of_ipv4(u32 address) {
  for (size_t index = 0; index < kMostInterfaces; ++index) {
    const HostInterface owner{address & kHostMask, static_cast<u8>(index)};
    if (owner.host != 0 && owner.ipv4() == address) return owner;
  }
  return std::nullopt;
}

constexpr std::optional<HostInterface> owner_of_ipv6(const std::array<u8, 16>& address) {
  const HostInterface owner{u32(address[14] << 8 | address[15]), address[7]};
  if (owner.host == 0 || owner.interface >= kMostInterfaces || owner.ipv6() != address)
    return std::nullopt;
  return owner;
}

}  // namespace uhca::ipc
