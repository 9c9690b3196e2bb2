// The terms of InfiniBand's transport that adapters and the network share.
#pragma once

#include <algorithm>
#include <array>

#include "base/types.h"

namespace uhca::ib {

// The high three bits of the BTH opcode. InfiniBand leaves DC's opcodes to the manufacturer.
enum class Transport : u8 { kRc = 0, kUc = 1, kUd = 3, kXrc = 5, kDc = 6 };

constexpr bool reliable(Transport transport) {
  return transport == Transport::kRc || transport == Transport::kXrc || transport == Transport::kDc;
}

enum class Operation : u8 { kSend, kWrite, kRead, kCompareSwap, kFetchAdd };
// What a message's last packet carries besides its payload.
enum class Extra : u8 { kNone, kImmediate, kInvalidate };

constexpr bool is_atomic(Operation operation) { return operation >= Operation::kCompareSwap; }
constexpr bool has_reply_data(Operation operation) { return operation >= Operation::kRead; }

constexpr u32 log_mtu_bytes(u8 mtu) { return 7 + std::clamp<u32>(mtu, 1, 5); }
constexpr u32 packets_for(u64 length, u32 log_mtu) {
  return length == 0 ? 1 : ((length - 1) >> log_mtu) + 1;
}

// PSNs have 24 bits and wrap. Half of the space lies behind any one of them.
inline constexpr u32 kPsnMask = 0xffffff;
constexpr u32 psn_add(u32 psn, u32 count) { return (psn + count) & kPsnMask; }
constexpr u32 psn_distance(u32 from, u32 to) { return (to - from) & kPsnMask; }
constexpr bool psn_before(u32 a, u32 b) { return psn_distance(b, a) > kPsnMask / 2; }

// The AETH's syndrome has three bits of kind, and then a credit count, a timer or a code.
inline constexpr u8 kAckWithoutCredits = 0x1f;
inline constexpr u8 kRnrNak = 0x20;
inline constexpr u8 kSequenceNak = 0x60;
inline constexpr u8 kInvalidRequestNak = 0x61;
inline constexpr u8 kAccessNak = 0x62;
inline constexpr u8 kOperationalNak = 0x63;

// The wait that an RNR NAK's five-bit code asks for: 10 µs, then steps of 1.5 and 1.33 by turns.
constexpr u64 rnr_delay_ns(u8 code) {
  const u32 step = code == 0 ? 32 : code;
  return step == 1 ? 10'000 : (step % 2 == 0 ? u64{20'000} : u64{30'000}) << (step / 2 - 1);
}
static_assert(rnr_delay_ns(12) == 640'000 && rnr_delay_ns(31) == 491'520'000 &&
              rnr_delay_ns(0) == 655'360'000);

inline constexpr u8 kEndlessRnrRetry = 7;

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
