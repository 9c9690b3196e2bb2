// A SocketAddress is an address as rdma_cm takes it: IPv4, IPv6 or native InfiniBand.
#pragma once

#include <sys/socket.h>

#include <array>
#include <optional>
#include <string>

#include "base/result.h"
#include "ib/ipoib.h"
#include "ib/roce.h"

namespace uhca::daemon {

struct SocketAddress {
  static Result<SocketAddress> decode(ConstBytes sockaddr);
  static std::optional<SocketAddress> parse_ip(const std::string& text);
  static SocketAddress ipv4(u32 address);
  static SocketAddress of_ip_bytes(ConstBytes bytes);  // Four are IPv4, and sixteen IPv6.

  // Writes a sockaddr if there is room for it, and returns its size.
  size_t encode(Bytes sockaddr) const;
  std::string to_string() const;  // It leaves out the port.

  u32 ipv4() const;
  ConstBytes ip_bytes() const { return std::span(bytes).last(family == AF_INET ? 4 : 16); }
  ib::EtherType ether_type() const {
    return family == AF_INET ? ib::EtherType::kIpv4 : ib::EtherType::kIpv6;
  }
  ib::Gid roce_gid() const { return ib::gid_of_ip(ip_bytes()); }
  SocketAddress host() const { return {family, bytes}; }  // It leaves out the port and the scope.
  SocketAddress unmapped() const;  // It turns ::ffff:a.b.c.d into IPv4, and changes no other.
  bool is_unspecified() const { return bytes == std::array<u8, 16>{}; }
  bool is_loopback() const;
  bool is_multicast() const;
  bool is_link_local() const {
    return family == AF_INET6 && bytes[0] == 0xfe && bytes[1] >> 6 == 2;
  }
  bool is_wildcard() const { return is_unspecified() || is_loopback(); }
  bool same_host(const SocketAddress& other) const {
    return family == other.family && bytes == other.bytes;
  }

  auto operator<=>(const SocketAddress&) const = default;

  sa_family_t family = AF_UNSPEC;
  std::array<u8, 16> bytes{};  // IPv4 uses the last four, as in a connection request.
  u16 port = 0;                // For AF_IB, this is the low bits of the service ID.
  u32 scope = 0;
  u16 pkey = 0;  // Only AF_IB uses this and the next two.
  u64 service_id = 0;
  u64 service_mask = 0;
};

// An interface's address, and the length of the prefix that its neighbours share.
struct InterfaceAddress {
  bool is_neighbour(const SocketAddress& other) const;
  std::optional<SocketAddress> broadcast() const;  // Only an IPv4 network has one.
  bool operator==(const InterfaceAddress&) const = default;

  SocketAddress address;
  u8 prefix_length = 0;  // With zero, every address of the family may be a neighbour's.
};

// A connection request has this before the user's private data, unless its addresses are AF_IB.
struct IpHeader {
  static constexpr size_t kBytes = 36;

  static std::optional<IpHeader> decode(ConstBytes private_data);
  std::array<u8, kBytes> encode() const;

  SocketAddress source;
  SocketAddress destination;  // Its port travels in the service ID instead.
};

}  // namespace uhca::daemon
