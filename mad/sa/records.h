// The two records of subnet administration that a host needs: paths and multicast groups.
#pragma once

#include <string>

#include "base/field.h"
#include "ib/gid.h"
#include "mad/sa/port_view.h"

namespace uhca::mad::sa {

struct SaMad {
  using ComponentMask = Field<384, 64>;
  using Data = Section<448>;
};

struct Path {
  // The bits of the component mask.
  static constexpr u64 kServiceId = 3;
  static constexpr u64 kDgid = 1 << 2;
  static constexpr u64 kSgid = 1 << 3;
  static constexpr u64 kTrafficClass = 1 << 10;
  static constexpr u64 kReversible = 1 << 11;
  static constexpr u64 kPathCount = 1 << 12;
  static constexpr u64 kPkey = 1 << 13;
  static constexpr u64 kQosClass = 1 << 14;

  static Path decode(ConstBytes record);
  void encode(Bytes record) const;  // as one reversible path

  bool has_grh() const { return hop_limit > 0; }
  bool leaves_subnet() const { return hop_limit > 1; }
  bool operator==(const Path&) const = default;

  u64 service_id = 0;
  Gid dgid{};
  Gid sgid{};
  Lid dlid{};
  Lid slid{};
  u32 flow_label = 0;
  u8 hop_limit = 0;
  u8 traffic_class = 0;
  u16 pkey = 0;
  u8 sl = 0;
  u8 mtu = 0;  // 1 is 256 bytes, 5 is 4096
  u8 rate = 0;
  u8 packet_life = 0;
  std::optional<u16> qos_class;  // A query that has this leaves the traffic class to the SA.
  ib::RoceVersion roce_version = ib::RoceVersion::kV2;  // It counts only on Ethernet.
};

// One port's membership of a multicast group.
struct Member {
  static Member decode(ConstBytes record);
  void encode(Bytes record) const;

  Gid mgid{};  // zero asks the SA for a new group
  Gid port_gid{};
  u32 qkey = 0;
  Lid mlid{};
  u16 pkey = 0;
  u8 traffic_class = 0;
  u8 mtu = 0;  // A join with zero leaves this, the rate and the hop limit to the SA.
  u8 rate = 0;
  u8 sl = 0;
  u32 flow_label = 0;
  u8 hop_limit = 0;
  u8 join_state = 0;  // UMAD_SA_MCM_JOIN_STATE_*
};

using ib::to_string;

}  // namespace uhca::mad::sa
