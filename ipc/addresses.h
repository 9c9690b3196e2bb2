// The IP addresses of a software fabric's hosts, which no kernel interface has.
#pragma once

#include <array>

#include "base/types.h"

namespace uhca::ipc {

inline constexpr const char* kInterfaceName = "ib0";
inline constexpr u32 kInterfaceIndex = 0x7568;  // far from any that the kernel gives out
inline constexpr u32 kInterfaceMtu = 4092;

// In the interface's sysfs directory: the host's number, from 1, which ends both its addresses.
inline constexpr const char* kHostNumberFile = "uhca_host_number";

// 198.19.0.0/16 is set aside for testing networks, and is routed nowhere.
inline constexpr u32 kIpv4Network = 0xc613'0000;
inline constexpr u8 kIpv4PrefixLength = 16;
inline constexpr u32 kHostMask = 0xffff;
inline constexpr u32 kMaxHostNumber = kHostMask - 1;

// A unique local network, fd75:6863:6100::/64.
inline constexpr std::array<u8, 16> kIpv6Network{0xfd, 'u', 'h', 'c', 'a'};
inline constexpr u8 kIpv6PrefixLength = 64;

constexpr std::array<u8, 16> ipv6_of_host(u32 number) {
  std::array<u8, 16> address = kIpv6Network;
  address[14] = number >> 8;
  address[15] = number;
  return address;
}

// Both give zero for an address outside the network.
constexpr u32 host_of_ipv4(u32 address) {
  return (address & ~kHostMask) == kIpv4Network ? address & kHostMask : 0;
}

constexpr u32 host_of_ipv6(const std::array<u8, 16>& address) {
  const u32 number = address[14] << 8 | address[15];
  return address == ipv6_of_host(number) ? number : 0;
}

}  // namespace uhca::ipc
