#include "daemon/netdev/icmp.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

namespace uhca::daemon::netdev {
namespace {

u8 icmp_protocol(bool is_ipv4) { return is_ipv4 ? u8{IPPROTO_ICMP} : u8{IPPROTO_ICMPV6}; }
u8 echo_request_type(const IpPacket& packet) {
  return packet.is_ipv4() ? ICMP_ECHO : ICMP6_ECHO_REQUEST;
}

}  // namespace

std::vector<u8> icmp_packet(const SocketAddress& source, const SocketAddress& destination,
                            ConstBytes message) {
  auto packet =
      IpPacket::make(source, destination, icmp_protocol(source.family == AF_INET), message);
  const Bytes placed = std::span(packet).last(message.size());
  IcmpHeader::Sum::set(placed, 0);
  IcmpHeader::Sum::set(placed, IpPacket::parse(packet)->payload_checksum().field());
  return packet;
}

std::optional<u8> icmp_type(const IpPacket& packet) {
  if (packet.protocol() != icmp_protocol(packet.is_ipv4()) ||
      packet.payload().size() < IcmpHeader::kBytes || !packet.is_intact()) {
    return std::nullopt;
  }
  return IcmpHeader::Type::get(packet.payload());
}

std::optional<std::vector<u8>> echo_reply(const IpPacket& packet) {
  if (icmp_type(packet) != echo_request_type(packet)) return std::nullopt;
  std::vector<u8> message = copy_of(packet.payload());
  IcmpHeader::Type::set(message, packet.is_ipv4() ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY);
  return icmp_packet(packet.destination(), packet.source(), message);
}

std::optional<std::vector<u8>> host_unreachable(const IpPacket& packet,
                                                const SocketAddress& reporter) {
  constexpr size_t kMostQuoted = 512;
  if (packet.protocol() == icmp_protocol(packet.is_ipv4()) &&
      IcmpHeader::Type::get(packet.payload()) != echo_request_type(packet)) {
    return std::nullopt;
  }
  std::vector<u8> message(IcmpHeader::kBytes);
  IcmpHeader::Type::set(message, packet.is_ipv4() ? ICMP_DEST_UNREACH : ICMP6_DST_UNREACH);
  IcmpHeader::Code::set(message, packet.is_ipv4() ? ICMP_HOST_UNREACH : ICMP6_DST_UNREACH_ADDR);
  append(message, packet.bytes().first(std::min(packet.bytes().size(), kMostQuoted)));
  return icmp_packet(reporter, packet.source(), message);
}

}  // namespace uhca::daemon::netdev
