// Ethernet's addresses and its header, with at most one VLAN tag.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "base/field.h"

namespace uhca::ib {

enum class LinkLayer : u8 { kInfiniBand, kEthernet };

enum class EtherType : u16 {
  kIpv4 = 0x0800,
  kArp = 0x0806,
  kVlan = 0x8100,
  kIpv6 = 0x86dd,
  kRoceV1 = 0x8915,
};

using Mac = std::array<u8, 6>;

inline constexpr Mac kBroadcastMac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

constexpr bool is_group(const Mac& mac) { return (mac[0] & 1) != 0; }
constexpr u64 number_of(const Mac& mac) { return Field<0, 48>::get(mac); }
constexpr Mac mac_numbered(u64 number) {
  Mac mac{};
  Field<0, 48>::set(mac, number);
  return mac;
}

// These two use the form 00:02:c9:10:00:01. The second also takes dashes, and capitals.
std::string to_string(const Mac& mac);
std::optional<Mac> parse_mac(std::string_view text);

// An MTU counts a frame's payload. A card's limit on frames adds the header, a tag and the FCS.
inline constexpr u32 kUsualEthernetMtu = 1500;
inline constexpr u32 kFrameOverheadBytes = 22;
inline constexpr size_t kFcsBytes = 4;
// A sender pads a frame to this length. Here a frame never includes its FCS.
inline constexpr size_t kShortestFrameBytes = 60;

// A VLAN tag has three bits of priority, one that invites a drop, and the VLAN's number.
inline constexpr u16 kMostVlan = 4094;
constexpr u16 vlan_tag(u16 vlan, u8 priority) { return (priority & 7) << 13 | (vlan & 0xfff); }
constexpr u16 vlan_in(u16 tag) { return tag & 0xfff; }

struct EthernetHeader {
  static constexpr size_t kUntaggedBytes = 14;
  static constexpr size_t kTagBytes = 4;

  // Gives nothing if the frame is shorter than its header.
  static std::optional<EthernetHeader> read(ConstBytes frame);
  // The frame has room for size() bytes.
  void write(Bytes frame) const;
  constexpr size_t size() const { return kUntaggedBytes + (tag ? kTagBytes : 0); }

  Mac destination{};
  Mac source{};
  std::optional<u16> tag;
  EtherType type{};
};

}  // namespace uhca::ib
