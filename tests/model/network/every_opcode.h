#pragma once

#include <vector>

#include "ib/headers.h"

namespace uhca::model {

// One packet of each opcode, with PSNs from 0, and with values in just the headers that it has.
// Those with odd PSNs have a GRH, and a payload has 40 + PSN bytes.
inline std::vector<Packet> every_opcode() {
  std::vector<Packet> packets;
  for (u32 opcode = 0; opcode < 256; ++opcode) {
    Packet packet{.sl = 3,
                  .dlid = Lid{2},
                  .slid = Lid{1},
                  .transport = static_cast<Transport>(opcode >> 5),
                  .kind = static_cast<PacketKind>(opcode & 0x1f),
                  .ack_request = true,
                  .dest_qp = QpNumber{0x123456},
                  .psn = static_cast<u32>(packets.size())};
    const ExtendedHeaders has = extended_headers(packet.transport, packet.kind);
    if (!has.valid) continue;
    if (packet.psn % 2 != 0) packet.grh = Grh{{0xfe, 0x80, 1}, {0xfe, 0x80, 2}, 0xabcde, 7, 9};
    if (has.datagram) packet.qkey = 0x11223344;
    if (has.datagram || has.dynamic) packet.source_qp = QpNumber{0x654321};
    if (has.dynamic) packet.access_key = 0x1112131415161718;
    if (has.dynamic) packet.connection = 0x2122232425262728;
    if (has.dynamic) packet.head_psn = 0x313233;
    if (has.xrc) packet.xrc_srq = SrqNumber{0x778899};
    if (has.rdma || has.atomic) packet.address = 0x0102030405060708;
    if (has.rdma || has.atomic) packet.rkey = 0xcafe;
    if (has.rdma) packet.dma_length = 9000;
    if (has.atomic) packet.swap_or_add = 41;
    if (has.atomic) packet.compare = 42;
    if (has.acknowledge) packet.syndrome = 0x1f;
    if (has.acknowledge) packet.msn = 77;
    if (has.atomic_acknowledge) packet.original = 43;
    if (has.immediate) packet.immediate = 0xfeedface;
    if (has.payload) packet.payload.assign(40 + packet.psn, 0x5a);
    packets.push_back(std::move(packet));
  }
  return packets;
}

}  // namespace uhca::model
