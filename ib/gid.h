// A GID is a subnet's prefix and a port's GUID.
#pragma once

#include <arpa/inet.h>

#include <string>

#include "base/byte_order.h"
#include "ib/subnet.h"
#include "ib/transport.h"

namespace uhca::ib {

// A packet with this hop limit crosses every router on its way.
inline constexpr u8 kMostRouterHops = 255;

// The first of the subnets that routers join has this site-local prefix, and the others count up.
inline constexpr u64 kFirstRoutedPrefix = 0xfec0'0000'0000'0001;

inline u64 prefix_of(const Gid& gid) { return load_be<u64>(gid.data()); }
inline Guid guid_of(const Gid& gid) { return Guid{load_be<u64>(&gid[8])}; }

// Every subnet may use such a prefix, so no router forwards a packet that has one in either GID.
constexpr bool is_link_local(u64 prefix) { return prefix >> 54 == 0xfe80 >> 6; }

// Says whether only a router could take a packet from a port with `prefix` to `gid`.
inline bool is_beyond(u64 prefix, const Gid& gid) {
  const bool is_group = gid[0] == 0xff;
  const u64 theirs = prefix_of(gid);
  return theirs != prefix && theirs != 0 && !is_link_local(theirs) && !is_group;
}

// A port answers to each of its GUIDs under its subnet's prefix, and under the default one.
inline bool answers_to(const Gid& own, const Gid& named) {
  return guid_of(named) == guid_of(own) && guid_of(own) != Guid{} &&
         (prefix_of(named) == prefix_of(own) || prefix_of(named) == kDefaultGidPrefix);
}

inline std::string to_string(const Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
}

}  // namespace uhca::ib
