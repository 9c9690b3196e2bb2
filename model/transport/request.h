// What a requester hands to a responder.
#pragma once

#include <optional>

#include "model/shared/config.h"

namespace uhca::model {

struct Buffer;

// A *segment* is a run of at most this many consecutive packets of one message, or on Ethernet
// of as many bytes as those hold at the largest MTU. The limit bounds what a worker that has lost
// its lease must do again.
inline constexpr u32 kSegmentPackets = 64;
inline constexpr u32 kGsiQkey = 0x80010000;

// On a clean path this is a segment, and is passed by a call. From the wire it is one packet.
// Fields that the transport and operation do not use are left unset.
struct Request {
  Transport transport;
  Operation operation;
  Extra extra;  // This counts in the last segment only, as does `solicited`.
  bool solicited;
  bool first;
  bool last;
  bool ack_request;
  u8 sl;
  u8 port;  // The request arrives at this port.
  Lid slid;
  Lid dlid;
  u16 pkey;
  std::optional<Grh> grh;
  QpNumber dest_qp;

  u32 psn;
  u32 packets;
  u32 length;  // This many bytes move now.
  // The wire does not tell this for a SEND. A request for a READ is always `first`, and this and
  // `address` then describe all that the requester still lacks.
  u32 message_length;
  u32 immediate;  // A send with invalidate has its key here.
  u32 qkey;
  QpNumber source_qp;
  SrqNumber xrc_srq;
  u32 rkey;
  u64 address;
  u64 swap_or_add;
  u64 compare;
  u32 unanswered;  // The responder has yet to answer this many earlier READs and atomics.

  // The payload comes from here, or the reply to a READ or an atomic goes here.
  const Buffer* buffer;
  u32 offset;

  // Keep this last: among the fields above, it slows InfiniBand's datagrams.
  std::optional<Encapsulation> ethernet;
};

// Says whether a request to a multicast LID is one that the members of its group take.
constexpr bool is_for_group(const Request& request) {
  return request.transport == Transport::kUd && request.grh && request.dest_qp == kMulticastQp;
}

constexpr RoceVersion version_of(const Request& request) {
  return request.ethernet ? request.ethernet->version : RoceVersion::kNone;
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
    case Service::kDci:
    case Service::kDct:
      return Transport::kDc;
    default:
      return Transport::kUd;
  }
}

}  // namespace uhca::model
