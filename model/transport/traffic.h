// The packets that a segment stands for when it goes by a call, for the port counters.
#pragma once

#include "base/inline.h"
#include "model/shared/objects.h"
#include "model/transport/request.h"

namespace uhca::model {

inline constexpr u32 kAethBytes = 4;

// What every packet has: LRH, BTH, ICRC, and perhaps a GRH.
constexpr u32 frame_bytes(bool global) { return 8 + 12 + 4 + (global ? kGrhBytes : 0); }

// The RETH or AtomicETH, and the ImmDt or IETH.
constexpr u32 extended_bytes(Operation operation, bool first, Extra extra) {
  const u32 remote = is_atomic(operation) ? 28 : operation != Operation::kSend && first ? 16 : 0;
  return remote + (extra != Extra::kNone ? 4 : 0);
}

struct SegmentShape {
  Operation operation;
  u32 frame;     // frame_bytes()
  u32 extended;  // bytes of extended headers, in all of its request packets
  u32 packets;
  u32 length;
};

UHCA_INLINE void count_segment(SendState& send, const SegmentShape& shape) {
  const u64 data = u64{shape.packets} * shape.frame + align_up(shape.length, 4);
  send.segments.add(1);
  if (has_reply_data(shape.operation)) {
    send.bytes.add(shape.frame + shape.extended);
    send.replies.add(1);
    send.reply_packets.add(shape.packets);
    send.reply_bytes.add(data + u64{std::min(shape.packets, 2U)} * kAethBytes);
  } else {
    send.bytes.add(data + shape.extended);
    if (shape.packets != 1) send.further_packets.add(shape.packets - 1);
  }
}

}  // namespace uhca::model
