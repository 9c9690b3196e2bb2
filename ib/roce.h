// RoCE carries InfiniBand's transport over Ethernet. Version 1 keeps the GRH, and version 2 has IP
// and UDP in its place. In both a GID is an IP address, and one of IPv4 is ::ffff:a.b.c.d.
#pragma once

#include "ib/ethernet.h"
#include "ib/ip.h"
#include "ib/transport.h"

namespace uhca::ib {

enum class RoceVersion : u8 { kNone, kV1, kV2 };

inline constexpr u16 kRocePort = 4791;
inline constexpr u16 kLeastRoceSourcePort = 0xc000;
inline constexpr u8 kUsualHopLimit = 64;  // Linux's routes have this one.

// An entry of a port's GID table. An empty one has no version.
struct RoceAddress {
  bool operator==(const RoceAddress&) const = default;
  bool is_empty() const { return version == RoceVersion::kNone; }

  Gid gid{};
  Mac mac{};
  RoceVersion version = RoceVersion::kNone;
  bool is_tagged = false;
  u16 vlan = 0;
};

// What a packet has on Ethernet, in place of the LRH.
struct Encapsulation {
  Mac destination{};
  Mac source{};
  std::optional<u16> tag;
  RoceVersion version = RoceVersion::kNone;  // A frame that is not taken apart has none.
  // Switches spread traffic by this. It is version 2's UDP source port, or a digest of the IP
  // addresses and ports of a frame that is not taken apart.
  u16 flow = 0;
};

// A switch tells so many flows apart between two stations.
constexpr u8 entropy_of(u16 flow) { return flow ^ flow >> 8; }

constexpr bool is_ipv4(const Gid& gid) {
  return Field<0, 64>::get(gid) == 0 && Field<64, 32>::get(gid) == 0xffff;
}

// `address` has four bytes or sixteen.
constexpr Gid gid_of_ip(ConstBytes address) {
  Gid gid{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  std::ranges::copy(address, gid.end() - std::ssize(address));
  return gid;
}

constexpr bool is_group(const Gid& gid) {
  return gid[0] == 0xff || (is_ipv4(gid) && gid[12] >> 4 == 0xe);
}

constexpr Mac mac_of_group(const Gid& gid) {
  if (is_ipv4(gid)) return {1, 0, 0x5e, static_cast<u8>(gid[13] & 0x7f), gid[14], gid[15]};
  return {0x33, 0x33, gid[12], gid[13], gid[14], gid[15]};
}

// A port's first GID is the link-local IPv6 address that follows from its MAC.
constexpr Gid link_local_gid(const Mac& mac) {
  return {0xfe,   0x80,   0,    0,    0,      0,      0,     0, static_cast<u8>(mac[0] ^ 2),
          mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]};
}
constexpr Mac mac_in(const Gid& link_local) {
  const Gid& gid = link_local;
  return {static_cast<u8>(gid[8] ^ 2), gid[9], gid[10], gid[13], gid[14], gid[15]};
}

// Both ends of a connection work out the same port, from its flow label or else from its two QPs.
constexpr u16 source_port_for(u32 flow_label) {
  return kLeastRoceSourcePort | ((flow_label & 0x3fff) ^ (flow_label >> 14 & 0x3f));
}
constexpr u32 flow_label_for(QpNumber one, QpNumber other) {
  u64 product = u64{raw(one)} * raw(other);
  product ^= product >> 20;
  return (product ^ product >> 40) & 0xfffff;
}

// Gives the largest path MTU whose packets fit an Ethernet MTU with any headers: 1 is 256 bytes,
// and 5 is 4096. It is zero if none does.
inline constexpr u32 kMostRoceHeaderBytes = 96;
constexpr u8 path_mtu_within(u32 ethernet_mtu) {
  u8 mtu = 5;
  while (mtu != 0 && (1U << log_mtu_bytes(mtu)) + kMostRoceHeaderBytes > ethernet_mtu) --mtu;
  return mtu;
}
static_assert(path_mtu_within(1500) == 3 && path_mtu_within(4192) == 5);

}  // namespace uhca::ib
