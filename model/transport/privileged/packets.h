// Between the engine's requests and the fabric's packets.
#pragma once

#include <optional>

#include "model/transport/privileged/core.h"
#include "model/transport/requester.h"

namespace uhca::model {

// The AETH's syndrome: three bits of kind, then a credit count, a timer or a code.
inline constexpr u8 kAckWithoutCredits = 0x1f;
inline constexpr u8 kRnrNak = 0x20;
inline constexpr u8 kSequenceNak = 0x60;
inline constexpr u8 kInvalidRequestNak = 0x61;
inline constexpr u8 kAccessNak = 0x62;
inline constexpr u8 kOperationalNak = 0x63;

constexpr bool is_response(PacketKind kind) {
  return kind >= PacketKind::kReadResponseFirst && kind <= PacketKind::kAtomicAcknowledge;
}

// The request points into the packet. Its buffer is left to the caller.
std::optional<Request> request_in(const Packet& packet, u8 port, u32 log_mtu);

// A packet from a connected QP to its peer, with the addresses filled in.
Packet response_from(const AdapterState& adapter, const Qp& qp, PacketKind kind, u32 psn);

// Gathers packet `index` of a WQE whose first PSN is given, and puts it on the wire. For a READ it
// asks for the rest of the segment; wqe.request.packets says how many PSNs were used.
Step transmit_packet(Core& core, const Qp& qp, SendWqe& wqe, u32 first_psn, u32 index,
                     bool ack_request);

}  // namespace uhca::model
