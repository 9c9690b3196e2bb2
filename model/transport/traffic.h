// Counts the packets that a segment stands for when it goes by a call, for the port counters, and
// its request for the Q counters.
#pragma once

#include "model/shared/objects.h"
#include "model/transport/request.h"

namespace uhca::model {

inline constexpr u32 kAethBytes = ExtendedHeaders{.acknowledge = true}.bytes();

// Every packet of the request has these bytes: what routes it, a BTH and an ICRC.
constexpr u32 frame_bytes(const Request& request) {
  return routing_bytes(request.ethernet, request.grh) + kBthBytes + kIcrcBytes;
}

// Every packet of DC has this header too, whichever way it goes.
constexpr u32 dynamic_bytes(Transport transport) {
  return ExtendedHeaders{.dynamic = transport == Transport::kDc}.bytes();
}

struct Segment {
  Operation operation;
  Extra extra;
  u32 frame;  // This is frame_bytes().
  u32 packets;
  u32 length;
  bool starts = true;
  bool ends = true;

  // These bytes of headers come once in the segment.
  constexpr u32 extended_bytes() const {
    return ExtendedHeaders{
        .rdma = starts && (operation == Operation::kWrite || operation == Operation::kRead),
        .atomic = is_atomic(operation),
        .immediate = ends && extra != Extra::kNone}
        .bytes();
  }
  constexpr u32 datagram_bytes() const {
    return frame + ExtendedHeaders{.datagram = true}.bytes() + extended_bytes() +
           align_up(length, 4);
  }
};

// WRITEs have a tally to themselves, so that the Q counters cost the fast path nothing.
UHCA_INLINE Tally& fast_tally(SendState& send, Operation operation) {
  return operation == Operation::kWrite ? send.fast_writes : send.fast_others;
}

// A READ is one request however many segments its reply has. `requests` is the tally to count in.
UHCA_INLINE void count_segment(SendState& send, Tally& requests, const Segment& segment,
                               u32 xrc_bytes = 0) {
  const u64 data = u64{segment.packets} * segment.frame + align_up(segment.length, 4);
  if (!has_reply_data(segment.operation)) {
    requests.add(1);
    send.bytes.add(data + segment.extended_bytes() + u64{segment.packets} * xrc_bytes);
    if (segment.packets != 1) send.further_packets.add(segment.packets - 1);
    return;
  }
  if (segment.starts) {
    requests.add(1);
    send.bytes.add(segment.frame + segment.extended_bytes() + xrc_bytes);
    (is_atomic(segment.operation) ? send.atomics : send.reads).add(1);
  }
  const u32 aeths = std::min<u32>(segment.packets, u32{segment.starts} + u32{segment.ends});
  send.reply_packets.add(segment.packets);
  send.reply_bytes.add(data + u64{aeths} * kAethBytes);
}

}  // namespace uhca::model
