// A packet of InfiniBand's transport with its headers decoded, or any other Ethernet frame.
#pragma once

#include <optional>
#include <vector>

#include "base/types.h"
#include "ib/roce.h"

namespace uhca::ib {

// The low five bits of the BTH opcode. The high three are the Transport.
enum class PacketKind : u8 {
  kSendFirst = 0x00,
  kSendMiddle = 0x01,
  kSendLast = 0x02,
  kSendLastImmediate = 0x03,
  kSendOnly = 0x04,
  kSendOnlyImmediate = 0x05,
  kWriteFirst = 0x06,
  kWriteMiddle = 0x07,
  kWriteLast = 0x08,
  kWriteLastImmediate = 0x09,
  kWriteOnly = 0x0a,
  kWriteOnlyImmediate = 0x0b,
  kReadRequest = 0x0c,
  kReadResponseFirst = 0x0d,
  kReadResponseMiddle = 0x0e,
  kReadResponseLast = 0x0f,
  kReadResponseOnly = 0x10,
  kAcknowledge = 0x11,
  kAtomicAcknowledge = 0x12,
  kCompareSwap = 0x13,
  kFetchAdd = 0x14,
  kSendLastInvalidate = 0x16,
  kSendOnlyInvalidate = 0x17,
};

constexpr bool is_response(PacketKind kind) {
  return kind >= PacketKind::kReadResponseFirst && kind <= PacketKind::kAtomicAcknowledge;
}

// `transport` and `kind` say which of the extended headers are on the wire.
struct Packet {
  // A *plain* frame is not taken apart. Its payload is all of it, and only `ethernet` is set.
  bool is_plain_frame() const { return ethernet && ethernet->version == RoceVersion::kNone; }
  bool is_for_group() const {
    return ethernet ? is_group(ethernet->destination) : is_multicast(dlid);
  }

  // LRH
  u8 vl = 0;  // the sender sets 15 for an SMP, else 0; the fabric maps the SL on each link
  u8 sl = 0;
  Lid dlid{};
  Lid slid{};
  std::optional<Encapsulation> ethernet;  // With this, the fields of the LRH are zero.
  std::optional<Grh> grh;
  // BTH
  Transport transport = Transport::kUd;
  PacketKind kind = PacketKind::kSendOnly;
  bool solicited = false;
  bool migrated = true;  // This is MigReq, which only a QP that is ready to migrate clears.
  bool ack_request = false;
  u16 pkey = 0xffff;
  QpNumber dest_qp{};
  u32 psn = 0;
  // DETH and XRCETH
  u32 qkey = 0;
  QpNumber source_qp{};
  SrqNumber xrc_srq{};
  // The header of DC, which also has `source_qp`. Mellanox does not publish its own, so this is
  // ours, and a real card does not understand it.
  u64 access_key = 0;
  u64 connection = 0;  // Each connection of an initiator has a higher number than its last.
  u32 head_psn = 0;    // The initiator has finished every message before this PSN.

  // RETH and AtomicETH
  u64 address = 0;
  u32 rkey = 0;
  u32 dma_length = 0;
  u64 swap_or_add = 0;
  u64 compare = 0;
  // AETH and AtomicAckETH
  u8 syndrome = 0;
  u32 msn = 0;
  u64 original = 0;
  // ImmDt or IETH
  u32 immediate = 0;

  std::vector<u8> payload;
};

}  // namespace uhca::ib
