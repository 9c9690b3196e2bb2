// What a requester hands to a responder.
//
// A Request is a run of consecutive packets of one message. On a clean path it holds up to
// kSegmentPackets of them and is passed by a call; from the wire it holds one.
#pragma once

#include <algorithm>

#include "model/shared/config.h"

namespace uhca::model {

struct Buffer;

// Bounds what a revoked worker has to redo, and the packets that one READ request asks for.
inline constexpr u32 kSegmentPackets = 64;
inline constexpr u32 kGrhBytes = 40;
inline constexpr u32 kGsiQkey = 0x80010000;

enum class Operation : u8 { kSend, kWrite, kRead, kCompareSwap, kFetchAdd };
enum class Extra : u8 { kNone, kImmediate, kInvalidate };

// Fields that the transport and operation do not use are left unset.
struct Request {
  Transport transport;
  Operation operation;
  Extra extra;  // counts in the last segment only, as does `solicited`
  bool solicited;
  bool first;
  bool last;
  u8 sl;
  u8 port;  // at which it arrives
  Lid slid;
  Lid dlid;
  u16 pkey;
  const Grh* grh;

  u32 psn;
  u32 packets;
  u32 length;          // of this segment's payload, or of what a READ asks for
  u32 message_length;  // from the wire, known only for a WRITE
  u32 immediate;       // or the key to invalidate
  u32 qkey;
  QpNumber source_qp;
  SrqNumber xrc_srq;
  u32 rkey;
  u64 address;
  u64 swap_or_add;
  u64 compare;

  // The payload, or where the reply to a READ or an atomic goes.
  const Buffer* buffer;
  u32 offset;
};

constexpr bool is_atomic(Operation operation) { return operation >= Operation::kCompareSwap; }
constexpr bool has_reply_data(Operation operation) { return operation >= Operation::kRead; }
constexpr bool reliable(Transport transport) {
  return transport == Transport::kRc || transport == Transport::kXrc;
}

constexpr Transport transport_of(Service service) {
  switch (service) {
    case Service::kRc:
    case Service::kUmr:
      return Transport::kRc;
    case Service::kUc:
      return Transport::kUc;
    case Service::kXrc:
      return Transport::kXrc;
    default:
      return Transport::kUd;
  }
}

constexpr u32 log_mtu_bytes(u8 mtu) { return 7 + std::clamp<u32>(mtu, 1, 5); }
constexpr u32 packets_for(u64 length, u32 log_mtu) {
  return length == 0 ? 1 : ((length - 1) >> log_mtu) + 1;
}

// PSNs have 24 bits and wrap. Half of the space lies behind any one of them.
inline constexpr u32 kPsnMask = 0xffffff;
constexpr u32 psn_add(u32 psn, u32 count) { return (psn + count) & kPsnMask; }
constexpr u32 psn_distance(u32 from, u32 to) { return (to - from) & kPsnMask; }
constexpr bool psn_before(u32 a, u32 b) { return psn_distance(b, a) > kPsnMask / 2; }

// The wait that an RNR NAK's five-bit code asks for: 10 µs, then steps of 1.5 and 1.33 by turns.
constexpr u64 rnr_delay_ns(u8 code) {
  const u32 step = code == 0 ? 32 : code;
  return step == 1 ? 10'000 : (step % 2 == 0 ? u64{20'000} : u64{30'000}) << (step / 2 - 1);
}
static_assert(rnr_delay_ns(12) == 640'000 && rnr_delay_ns(31) == 491'520'000 &&
              rnr_delay_ns(0) == 655'360'000);

inline constexpr u8 kEndlessRnrRetry = 7;

}  // namespace uhca::model
