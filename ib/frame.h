// Where the layers of an Ethernet frame lie, as a card or a switch finds them.
#pragma once

#include "ib/ethernet.h"
#include "ib/ip.h"

namespace uhca::ib {

// The spans point into the frame, and one is empty if the frame lacks that layer.
struct FrameLayers {
  // Takes any bytes, and gives nothing if they are shorter than an Ethernet header.
  static std::optional<FrameLayers> of(ConstBytes frame);

  bool is_ipv4() const { return IpVersion::get(ip_header) == 4; }
  ConstBytes ip_addresses() const {
    return is_ipv4() ? Ipv4Header::Addresses::of(ip_header) : Ipv6Header::Addresses::of(ip_header);
  }
  bool has_ports() const;  // It is TCP or UDP, and no fragment.

  EthernetHeader ethernet;
  ConstBytes ip_header;   // The frame has one only if it holds all that the header claims.
  ConstBytes ip_payload;  // It leaves out the frame's padding.
  u8 protocol = 0;        // IPv6 gives its first extension header if it has one.
  bool is_fragment = false;
};

}  // namespace uhca::ib
