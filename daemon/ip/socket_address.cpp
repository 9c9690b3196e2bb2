#include "daemon/ip/socket_address.h"

#include <arpa/inet.h>
#include <infiniband/ib.h>

#include <algorithm>

#include "base/byte_order.h"
#include "mad/sa/records.h"

namespace uhca::daemon {
namespace {

constexpr size_t kIpv4Offset = 12;

struct IpHeaderLayout {
  using Version = Field<0, 8>;
  using IpVersion = Field<8, 4>;
  using SourcePort = Field<16, 16>;
  using Source = Section<32, 128>;
  using Destination = Section<160, 128>;
};

template <class Sockaddr>
Result<Sockaddr> sockaddr_in_bytes(ConstBytes bytes) {
  if (bytes.size() < sizeof(Sockaddr))
    return fail(EINVAL, "the address is too short for its family");
  return from_bytes<Sockaddr>(bytes);
}

template <class Sockaddr>
size_t put_sockaddr(Bytes bytes, const Sockaddr& address) {
  if (bytes.size() >= sizeof address) std::memcpy(bytes.data(), &address, sizeof address);
  return sizeof address;
}

}  // namespace

Result<SocketAddress> SocketAddress::decode(ConstBytes sockaddr) {
  SocketAddress address{.family = TRY(sockaddr_in_bytes<sa_family_t>(sockaddr))};
  if (address.family == AF_INET) {
    const auto in = TRY(sockaddr_in_bytes<sockaddr_in>(sockaddr));
    address = ipv4(ntohl(in.sin_addr.s_addr));
    address.port = ntohs(in.sin_port);
  } else if (address.family == AF_INET6) {
    const auto in6 = TRY(sockaddr_in_bytes<sockaddr_in6>(sockaddr));
    address.bytes = std::to_array(in6.sin6_addr.s6_addr);
    address.port = ntohs(in6.sin6_port);
    address.scope = in6.sin6_scope_id;
  } else if (address.family == AF_IB) {
    const auto ib = TRY(sockaddr_in_bytes<sockaddr_ib>(sockaddr));
    address.bytes = std::to_array(ib.sib_addr.sib_raw);
    address.pkey = ntohs(ib.sib_pkey);
    address.service_id = big_endian<u64>(ib.sib_sid);
    address.service_mask = big_endian<u64>(ib.sib_sid_mask);
    address.port = address.service_id & address.service_mask;
  } else {
    return fail(EINVAL, "address family {} is none of AF_INET, AF_INET6 and AF_IB", address.family);
  }
  return address;
}

size_t SocketAddress::encode(Bytes sockaddr) const {
  if (family == AF_INET) {
    return put_sockaddr(sockaddr, sockaddr_in{AF_INET, htons(port), {htonl(ipv4())}});
  }
  if (family == AF_INET6) {
    sockaddr_in6 in6{.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_scope_id = scope};
    std::ranges::copy(bytes, in6.sin6_addr.s6_addr);
    return put_sockaddr(sockaddr, in6);
  }
  if (family != AF_IB) return 0;
  sockaddr_ib ib{.sib_family = AF_IB,
                 .sib_pkey = htons(pkey),
                 .sib_sid = big_endian(service_id),
                 .sib_sid_mask = big_endian(service_mask)};
  std::ranges::copy(bytes, ib.sib_addr.sib_raw);
  return put_sockaddr(sockaddr, ib);
}

std::optional<SocketAddress> SocketAddress::parse_ip(const std::string& text) {
  SocketAddress address{.family = AF_INET};
  if (inet_pton(AF_INET, text.c_str(), &address.bytes[kIpv4Offset]) == 1) return address;
  address.family = AF_INET6;
  if (inet_pton(AF_INET6, text.c_str(), address.bytes.data()) == 1) return address;
  return std::nullopt;
}

SocketAddress SocketAddress::ipv4(u32 address) {
  SocketAddress result{.family = AF_INET};
  store_be<u32>(&result.bytes[kIpv4Offset], address);
  return result;
}

SocketAddress SocketAddress::of_ip_bytes(ConstBytes bytes) {
  if (bytes.size() == sizeof(in_addr)) return ipv4(load_be<u32>(bytes.data()));
  return {.family = AF_INET6, .bytes = from_bytes<mad::Gid>(bytes)};
}

u32 SocketAddress::ipv4() const { return load_be<u32>(&bytes[kIpv4Offset]); }

std::string SocketAddress::to_string() const {
  if (family != AF_INET) return mad::sa::to_string(bytes);
  return fmt::format("{}.{}.{}.{}", bytes[12], bytes[13], bytes[14], bytes[15]);
}

SocketAddress SocketAddress::unmapped() const {
  in6_addr in6{};
  std::ranges::copy(bytes, in6.s6_addr);
  if (family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&in6)) return *this;
  SocketAddress plain = ipv4(ipv4());
  plain.port = port;
  return plain;
}

bool SocketAddress::is_loopback() const {
  if (family == AF_INET) return bytes[kIpv4Offset] == IN_LOOPBACKNET;
  return std::ranges::equal(bytes, in6addr_loopback.s6_addr);
}

bool SocketAddress::is_multicast() const {
  return family == AF_INET ? IN_MULTICAST(ipv4()) : bytes[0] == 0xff;
}

bool InterfaceAddress::is_neighbour(const SocketAddress& other) const {
  if (other.family != address.family) return false;
  const ConstBytes ours = address.ip_bytes();
  const auto [mine, theirs] = std::ranges::mismatch(ours, other.ip_bytes());
  return mine == ours.end() ||
         (mine - ours.begin()) * 8 + std::countl_zero<u8>(*mine ^ *theirs) >= prefix_length;
}

std::optional<SocketAddress> InterfaceAddress::broadcast() const {
  if (address.family != AF_INET || prefix_length > 30) return std::nullopt;
  return SocketAddress::ipv4(address.ipv4() | ~u32{0} >> prefix_length);
}

std::optional<IpHeader> IpHeader::decode(ConstBytes private_data) {
  const u32 ip_version = IpHeaderLayout::IpVersion::get(private_data);
  if (private_data.size() < kBytes || IpHeaderLayout::Version::get(private_data) != 0 ||
      (ip_version != 4 && ip_version != 6)) {
    return std::nullopt;
  }
  const auto address_in = [ip_version](ConstBytes bytes) {
    const SocketAddress address{.family = AF_INET6, .bytes = from_bytes<mad::Gid>(bytes)};
    return ip_version == 4 ? SocketAddress::ipv4(address.ipv4()) : address;
  };
  IpHeader header{address_in(IpHeaderLayout::Source::of(private_data)),
                  address_in(IpHeaderLayout::Destination::of(private_data))};
  header.source.port = IpHeaderLayout::SourcePort::get(private_data);
  return header;
}

std::array<u8, IpHeader::kBytes> IpHeader::encode() const {
  std::array<u8, kBytes> bytes{};
  IpHeaderLayout::IpVersion::set(bytes, source.family == AF_INET ? 4 : 6);
  IpHeaderLayout::SourcePort::set(bytes, source.port);
  IpHeaderLayout::Source::set(bytes, source.bytes);
  IpHeaderLayout::Destination::set(bytes, destination.bytes);
  return bytes;
}

}  // namespace uhca::daemon
