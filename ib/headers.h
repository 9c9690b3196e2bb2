// Which headers each opcode carries, and so how long a packet is.
#pragma once

#include "ib/packet.h"

namespace uhca::ib {

inline constexpr size_t kLrhBytes = 8;
inline constexpr size_t kGrhBytes = 40;
inline constexpr size_t kBthBytes = 12;
inline constexpr size_t kIcrcBytes = 4;
inline constexpr size_t kVcrcBytes = 2;
inline constexpr size_t kLargestPayload = 4096;

// The members are in their order on the wire.
struct ExtendedHeaders {
  bool valid = false;  // the transport has this opcode
  bool datagram = false;
  bool xrc = false;
  bool dynamic = false;
  bool rdma = false;
  bool atomic = false;
  bool acknowledge = false;
  bool atomic_acknowledge = false;
  bool immediate = false;  // or the key to invalidate
  bool payload = false;

  constexpr size_t bytes() const {
    return 8 * datagram + 4 * xrc + 24 * dynamic + 16 * rdma + 28 * atomic + 4 * acknowledge +
           8 * atomic_acknowledge + 4 * immediate;
  }
};

constexpr ExtendedHeaders extended_headers(Transport transport, PacketKind kind) {
  using enum PacketKind;
  const auto is = [kind](auto... kinds) { return ((kind == kinds) || ...); };
  const bool invalidates = is(kSendLastInvalidate, kSendOnlyInvalidate);
  const bool response = is_response(kind);
  return {
      .valid = (reliable(transport) && (kind <= kFetchAdd || invalidates)) ||
               (transport == Transport::kUc && kind <= kWriteOnlyImmediate) ||
               (transport == Transport::kUd && is(kSendOnly, kSendOnlyImmediate)),
      .datagram = transport == Transport::kUd,
      .xrc = transport == Transport::kXrc && !response,
      .dynamic = transport == Transport::kDc,
      .rdma = is(kWriteFirst, kWriteOnly, kWriteOnlyImmediate, kReadRequest),
      .atomic = is(kCompareSwap, kFetchAdd),
      .acknowledge = response && kind != kReadResponseMiddle,
      .atomic_acknowledge = kind == kAtomicAcknowledge,
      .immediate = invalidates || is(kSendLastImmediate, kSendOnlyImmediate, kWriteLastImmediate,
                                     kWriteOnlyImmediate),
      .payload = !is(kReadRequest, kAcknowledge, kAtomicAcknowledge, kCompareSwap, kFetchAdd),
  };
}

// Counts the bytes before the BTH.
constexpr size_t routing_bytes(const std::optional<Encapsulation>& ethernet,
                               const std::optional<Grh>& grh) {
  if (!ethernet) return kLrhBytes + (grh ? kGrhBytes : 0);
  const size_t link = EthernetHeader{.tag = ethernet->tag}.size();
  if (ethernet->version != RoceVersion::kV2) return link + kGrhBytes;
  return link + (grh && is_ipv4(grh->source) ? Ipv4Header::kBytes : kGrhBytes) + UdpHeader::kBytes;
}

// Counts from the BTH to the ICRC.
inline size_t transport_bytes(const Packet& packet) {
  return kBthBytes + extended_headers(packet.transport, packet.kind).bytes() +
         align_up(packet.payload.size(), 4) + kIcrcBytes;
}

// Counts as the port counters do, which leave out the VCRC and the FCS.
inline size_t wire_bytes(const Packet& packet) {
  if (packet.is_plain_frame()) return packet.payload.size();
  return routing_bytes(packet.ethernet, packet.grh) + transport_bytes(packet);
}

}  // namespace uhca::ib
