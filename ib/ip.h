// The headers of IPv4, IPv6 and UDP.
#pragma once

#include "base/field.h"

namespace uhca::ib {

using IpVersion = Field<0, 4>;

struct Ipv4Header {
  static constexpr size_t kBytes = 20;  // This is with no options.
  using Words = Field<4, 4>;
  using TypeOfService = Field<8, 8>;
  using TotalLength = Field<16, 16>;
  using Identification = Field<32, 16>;
  using DontFragment = Field<49, 1>;
  using Fragment = Field<50, 14>;  // It is zero unless the packet is one.
  using TimeToLive = Field<64, 8>;
  using Protocol = Field<72, 8>;
  using HeaderChecksum = Field<80, 16>;
  using Addresses = Section<96, 64>;
};

struct Ipv6Header {
  static constexpr size_t kBytes = 40;
  using ClassAndFlow = Field<4, 28>;
  using PayloadLength = Field<32, 16>;
  using NextHeader = Field<48, 8>;
  using HopLimit = Field<56, 8>;
  using Addresses = Section<64, 256>;
};

// TCP's header begins with the same two ports.
struct UdpHeader {
  static constexpr size_t kBytes = 8;
  using SourcePort = Field<0, 16>;
  using DestinationPort = Field<16, 16>;
  using Length = Field<32, 16>;
  using Checksum = Field<48, 16>;
};

}  // namespace uhca::ib
