// Between the engine's requests and the fabric's packets.
#pragma once

#include "model/transport/send_wqe.h"

namespace uhca::model {

// Returns nothing unless the packet is a request that its transport has. The buffer is left unset.
std::optional<Request> request_in(const Packet& packet, u8 port, u32 log_mtu);

// Fills in a new packet for a request that cut_segment() has narrowed to one, with its payload.
Step make_packet(Worker& worker, const Qp& qp, const Request& request, Packet& packet);

// Makes a packet from a connected QP to its peer.
Packet response_from(const AdapterState& adapter, const Qp& qp, PacketKind kind, u32 psn,
                     u8 syndrome = kAckWithoutCredits);

}  // namespace uhca::model
