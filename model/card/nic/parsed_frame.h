// A frame as a card's parser sees it. Unlike a switch, that looks past any number of VLAN tags, and
// past IPv6's options.
#pragma once

#include <netinet/in.h>

#include <vector>

#include "ib/frame.h"

namespace uhca::model {

using Frame = std::vector<u8>;

struct FrameStart {
  using Destination = Field<0, 48>;
  using Source = Field<48, 48>;
  using Type = Field<96, 16>;
  using Tag = Field<112, 16>;  // It is there if the type is a VLAN's.
};

inline constexpr u32 kServiceVlanType = 0x88a8;

constexpr bool is_vlan_type(u32 type) {
  return type == raw(ib::EtherType::kVlan) || type == kServiceVlanType;
}

// Counts the bytes before the network header.
constexpr size_t link_header_bytes(ConstBytes frame) {
  size_t tags = 0;
  while (frame.size() >=
             tags + ib::EthernetHeader::kUntaggedBytes + ib::EthernetHeader::kTagBytes &&
         is_vlan_type(FrameStart::Type::get(frame.subspan(tags)))) {
    tags += ib::EthernetHeader::kTagBytes;
  }
  return tags + ib::EthernetHeader::kUntaggedBytes;
}

// Of the Ethernet header only the type is meaningful, and it is the one after the last tag.
struct ParsedFrame : ib::FrameLayers {
  explicit ParsedFrame(ConstBytes frame)
      : FrameLayers(of(frame.subspan(link_header_bytes(frame) - ib::EthernetHeader::kUntaggedBytes))
                        .value_or(FrameLayers{})) {
    while (!ip_header.empty() && !is_ipv4() &&
           (protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_DSTOPTS)) {
      const size_t option_bytes = 8 * (size_t{Field<8, 8>::get(ip_payload)} + 1);
      if (option_bytes > ip_payload.size()) break;
      protocol = ip_payload[0];
      ip_payload = ip_payload.subspan(option_bytes);
      is_fragment = protocol == IPPROTO_FRAGMENT;
    }
  }

  ConstBytes source_ip() const { return ip_addresses().first(ip_addresses().size() / 2); }
  ConstBytes destination_ip() const { return ip_addresses().last(ip_addresses().size() / 2); }
};

}  // namespace uhca::model
