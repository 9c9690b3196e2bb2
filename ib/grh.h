// The global route header, which a packet carries and a datagram's receive buffer starts with, and
// the IP header that takes its place in RoCEv2.
#pragma once

#include <netinet/in.h>

#include "ib/checksum.h"
#include "ib/field_copy.h"
#include "ib/headers.h"

namespace uhca::ib {

// IPv6's header has the same fields.
struct GrhFields {
  using Version = Field<0, 4>;
  using TrafficClass = Field<4, 8>;
  using FlowLabel = Field<12, 20>;
  using PayloadLength = Field<32, 16>;
  using NextHeader = Field<48, 8>;
  using HopLimit = Field<56, 8>;
  using Source = Section<64, 128>;
  using Destination = Section<192, 128>;
  static constexpr u32 kVersion = 6;
  static constexpr u32 kTransport = 0x1b;
};

// Copies the fields that a sender chooses, in the direction of `copy`.
void copy_grh(auto& grh, auto copy) {
  copy(GrhFields::TrafficClass{}, grh.traffic_class);
  copy(GrhFields::FlowLabel{}, grh.flow_label);
  copy(GrhFields::HopLimit{}, grh.hop_limit);
  copy(GrhFields::Source{}, grh.source);
  copy(GrhFields::Destination{}, grh.destination);
}

inline void write_ipv4_header(Bytes header, const Grh& grh, size_t payload_bytes) {
  IpVersion::set(header, 4);
  Ipv4Header::Words::set(header, Ipv4Header::kBytes / 4);
  Ipv4Header::TypeOfService::set(header, grh.traffic_class);
  Ipv4Header::TotalLength::set(header, Ipv4Header::kBytes + payload_bytes);
  Ipv4Header::DontFragment::set(header, true);
  Ipv4Header::TimeToLive::set(header, grh.hop_limit);
  Ipv4Header::Protocol::set(header, IPPROTO_UDP);
  const Bytes addresses = Ipv4Header::Addresses::of(header);
  std::ranges::copy(std::span(grh.source).last(4), addresses.begin());
  std::ranges::copy(std::span(grh.destination).last(4), addresses.begin() + 4);
  Ipv4Header::HeaderChecksum::set(header, Checksum().add(header).field());
}

// Writes the header at the end of `room`, which holds zeros. `following` counts the bytes from the
// BTH to the ICRC. InfiniBand has no `version`.
inline void write_network_header(Bytes room, const Grh& grh, RoceVersion version,
                                 size_t following) {
  const bool has_udp = version == RoceVersion::kV2;
  if (has_udp) following += UdpHeader::kBytes;
  if (has_udp && is_ipv4(grh.source))
    return write_ipv4_header(room.last(Ipv4Header::kBytes), grh, following);
  const Bytes header = room.last(kGrhBytes);
  copy_grh(grh, ToFields{header});
  GrhFields::Version::set(header, GrhFields::kVersion);
  GrhFields::PayloadLength::set(header, following);
  GrhFields::NextHeader::set(header, has_udp ? u32{IPPROTO_UDP} : GrhFields::kTransport);
}

// Reads a GRH or an IPv6 header, or an IPv4 header if that is what `is_ipv4` says.
inline Grh read_network_header(ConstBytes header, bool is_ipv4) {
  Grh grh;
  if (!is_ipv4) {
    copy_grh(grh, FromFields{header});
    return grh;
  }
  const ConstBytes addresses = Ipv4Header::Addresses::of(header);
  return {.source = gid_of_ip(addresses.first(4)),
          .destination = gid_of_ip(addresses.last(4)),
          .traffic_class = static_cast<u8>(Ipv4Header::TypeOfService::get(header)),
          .hop_limit = static_cast<u8>(Ipv4Header::TimeToLive::get(header))};
}

}  // namespace uhca::ib
