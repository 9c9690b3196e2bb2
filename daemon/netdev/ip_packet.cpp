#include "daemon/netdev/ip_packet.h"

#include <netinet/in.h>

namespace uhca::daemon::netdev {

std::optional<IpPacket> IpPacket::parse(ConstBytes bytes) {
  const u32 version = IpVersion::get(bytes);
  const size_t header = version == 4 ? Ipv4Header::Words::get(bytes) * 4 : Ipv6Header::kBytes;
  const size_t length = version == 4 ? Ipv4Header::TotalLength::get(bytes)
                                     : header + Ipv6Header::PayloadLength::get(bytes);
  if ((version != 4 && version != 6) || header < Ipv4Header::kBytes || length < header ||
      length > bytes.size()) {
    return std::nullopt;
  }
  return IpPacket(bytes.first(length), header);
}

std::vector<u8> IpPacket::make(const SocketAddress& source, const SocketAddress& destination,
                               u8 protocol, ConstBytes payload) {
  constexpr u8 kHops = 255;  // Neighbour discovery requires this many.
  std::vector<u8> packet;
  if (source.family == AF_INET) {
    packet.resize(Ipv4Header::Addresses::kBit / 8);
    IpVersion::set(packet, 4);
    Ipv4Header::Words::set(packet, Ipv4Header::kBytes / 4);
    Ipv4Header::DontFragment::set(packet, true);
    Ipv4Header::TimeToLive::set(packet, kHops);
    Ipv4Header::Protocol::set(packet, protocol);
  } else {
    packet.resize(Ipv6Header::Addresses::kBit / 8);
    IpVersion::set(packet, 6);
    Ipv6Header::NextHeader::set(packet, protocol);
    Ipv6Header::HopLimit::set(packet, kHops);
  }
  for (const ConstBytes part : {source.ip_bytes(), destination.ip_bytes(), payload})
    append(packet, part);
  set_length(packet, packet.size());
  return packet;
}

void IpPacket::set_length(Bytes bytes, size_t length) {
  if (IpVersion::get(bytes) == 6)
    return Ipv6Header::PayloadLength::set(bytes, length - Ipv6Header::kBytes);
  const Bytes header = bytes.first(size_t{Ipv4Header::Words::get(bytes)} * 4);
  Ipv4Header::TotalLength::set(header, length);
  Ipv4Header::HeaderChecksum::set(header, 0);
  Ipv4Header::HeaderChecksum::set(header, Checksum().add(header).field());
}

u8 IpPacket::protocol() const {
  if (!is_ipv4()) return Ipv6Header::NextHeader::get(bytes_);
  return Ipv4Header::Fragment::get(bytes_) != 0 ? u32{IPPROTO_FRAGMENT}
                                                : Ipv4Header::Protocol::get(bytes_);
}

Checksum IpPacket::payload_checksum() const {
  return (protocol() == IPPROTO_ICMP ? Checksum() : pseudo_header(payload().size())).add(payload());
}

}  // namespace uhca::daemon::netdev
