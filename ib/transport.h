// The terms of InfiniBand's transport that the engine and the fabric share.
#pragma once

#include <array>

#include "base/types.h"

namespace uhca::ib {

// The high three bits of the BTH opcode.
enum class Transport : u8 { kRc = 0, kUc = 1, kUd = 3, kXrc = 5 };

using Gid = std::array<u8, 16>;

struct Grh {
  Gid source{};
  Gid destination{};
  u32 flow_label = 0;
  u8 traffic_class = 0;
  u8 hop_limit = 0;
};

inline constexpr Lid kPermissiveLid{0xffff};
inline constexpr QpNumber kMulticastQp{0xffffff};
inline constexpr u8 kManagementVl = 15;

constexpr bool is_multicast(Lid lid) { return raw(lid) >= 0xc000 && lid != kPermissiveLid; }

// Two P_Keys match if they name the same partition and at least one is a full member.
constexpr bool pkeys_match(u16 a, u16 b) {
  return ((a ^ b) & 0x7fff) == 0 && (a & 0x7fff) != 0 && ((a | b) & 0x8000) != 0;
}

}  // namespace uhca::ib
