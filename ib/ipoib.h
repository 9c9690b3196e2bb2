// IP over InfiniBand, as RFC 4391 has it: link addresses, the frame's header and the groups' names.
#pragma once

#include "base/field.h"
#include "ib/ethernet.h"
#include "ib/transport.h"

namespace uhca::ib {

// A frame is a UD message. It begins with an EtherType and two reserved bytes.
inline constexpr size_t kIpoibHeaderBytes = 4;

// Subnet managers give the broadcast group this Q_Key unless they are told another.
inline constexpr u32 kUsualIpoibQkey = 0x0b1b;

// A GUID with this bit turned over ends the link-local address of its port.
inline constexpr u64 kUniversalBit = u64{2} << 56;

struct LinkAddress {
  static constexpr size_t kBytes = 20;
  // The first byte has flags, which offer the connected mode. A datagram is always acceptable.
  using QpField = Field<8, 24>;
  using GidField = Section<32, 128>;

  static LinkAddress of_group(const Gid& mgid) { return {kMulticastQp, mgid}; }
  static LinkAddress decode(ConstBytes bytes) {
    return {QpNumber{QpField::get(bytes)}, from_bytes<Gid>(GidField::of(bytes))};
  }
  std::array<u8, kBytes> encode() const {
    std::array<u8, kBytes> bytes{};
    QpField::set(bytes, qp);
    GidField::set(bytes, gid);
    return bytes;
  }

  bool is_group() const { return qp == kMulticastQp; }
  bool operator==(const LinkAddress&) const = default;

  QpNumber qp{};
  Gid gid{};
};

// The MGID of an IP group. An IPv4 address lies in the last four bytes of `group`, behind zeros.
inline Gid ipoib_mgid(EtherType family, const std::array<u8, 16>& group, u16 pkey) {
  Gid mgid = group;
  if (family == EtherType::kIpv4) mgid[12] &= 0x0f;
  mgid[0] = 0xff;
  mgid[1] = 0x12;  // The group is transient and link-local.
  store_be<u16>(&mgid[2], family == EtherType::kIpv4 ? 0x401b : 0x601b);
  store_be<u16>(&mgid[4], pkey | 0x8000);
  return mgid;
}

inline Gid broadcast_mgid(u16 pkey) {
  Gid mgid = ipoib_mgid(EtherType::kIpv4, {}, pkey);
  store_be<u32>(&mgid[12], ~u32{0});
  return mgid;
}

}  // namespace uhca::ib
