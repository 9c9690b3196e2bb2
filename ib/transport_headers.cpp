#include "ib/transport_headers.h"

#include "ib/field_copy.h"

namespace uhca::ib {
namespace {

struct BthFields {
  using Transport = Field<0, 3>;
  using Kind = Field<3, 5>;
  using Solicited = Field<8, 1>;
  using Migrated = Field<9, 1>;
  using Padding = Field<10, 2>;
  using Version = Field<12, 4>;
  using Pkey = Field<16, 16>;
  using DestQp = Field<40, 24>;
  using AckRequest = Field<64, 1>;
  using Psn = Field<72, 24>;
};

// Copies every header in the direction of `copy`, and returns the bytes that follow them.
auto copy_headers(auto& packet, auto copy) {
  const auto skip = [&copy](size_t bytes) { copy.bytes = copy.bytes.subspan(bytes); };
  copy(BthFields::Transport{}, packet.transport);
  copy(BthFields::Kind{}, packet.kind);
  copy(BthFields::Solicited{}, packet.solicited);
  copy(BthFields::Migrated{}, packet.migrated);
  copy(BthFields::Pkey{}, packet.pkey);
  copy(BthFields::DestQp{}, packet.dest_qp);
  copy(BthFields::AckRequest{}, packet.ack_request);
  copy(BthFields::Psn{}, packet.psn);
  skip(kBthBytes);

  const ExtendedHeaders has = extended_headers(packet.transport, packet.kind);
  if (has.datagram) {
    copy(Field<0, 32>{}, packet.qkey);
    copy(Field<40, 24>{}, packet.source_qp);
    skip(8);
  }
  if (has.xrc) {
    copy(Field<8, 24>{}, packet.xrc_srq);
    skip(4);
  }
  if (has.dynamic) {
    copy(Field<0, 64>{}, packet.access_key);
    copy(Field<64, 64>{}, packet.connection);
    copy(Field<136, 24>{}, packet.source_qp);
    copy(Field<168, 24>{}, packet.head_psn);
    skip(24);
  }
  if (has.rdma || has.atomic) {
    copy(Field<0, 64>{}, packet.address);
    copy(Field<64, 32>{}, packet.rkey);
    skip(12);
  }
  if (has.rdma) {
    copy(Field<0, 32>{}, packet.dma_length);
    skip(4);
  }
  if (has.atomic) {
    copy(Field<0, 64>{}, packet.swap_or_add);
    copy(Field<64, 64>{}, packet.compare);
    skip(16);
  }
  if (has.acknowledge) {
    copy(Field<0, 8>{}, packet.syndrome);
    copy(Field<8, 24>{}, packet.msn);
    skip(4);
  }
  if (has.atomic_acknowledge) {
    copy(Field<0, 64>{}, packet.original);
    skip(8);
  }
  if (has.immediate) {
    copy(Field<0, 32>{}, packet.immediate);
    skip(4);
  }
  return copy.bytes;
}

}  // namespace

void write_transport(const Packet& packet, Bytes room) {
  BthFields::Padding::set(room, -packet.payload.size());
  // Unlike std::ranges::copy in g++ 12, this is one memmove.
  std::copy_n(packet.payload.data(), packet.payload.size(),
              copy_headers(packet, ToFields{room}).data());
}

Result<> read_transport(ConstBytes bytes, Packet& packet) {
  if (bytes.size() < kBthBytes || BthFields::Version::get(bytes) != 0)
    return fail(EPROTO, "the packet's BTH is cut short, or of an unknown version");
  const ExtendedHeaders has =
      extended_headers(static_cast<Transport>(BthFields::Transport::get(bytes)),
                       static_cast<PacketKind>(BthFields::Kind::get(bytes)));
  if (!has.valid) return fail(EPROTO, "the packet's opcode {:#04x} is unknown", bytes[0]);
  const size_t overhead = kBthBytes + has.bytes() + BthFields::Padding::get(bytes);
  if (bytes.size() < overhead || bytes.size() - overhead > (has.payload ? kLargestPayload : 0)) {
    return fail(EPROTO, "a packet with opcode {:#04x} cannot have {} bytes from its BTH on",
                bytes[0], bytes.size());
  }
  const ConstBytes payload = copy_headers(packet, FromFields{bytes}).first(bytes.size() - overhead);
  packet.payload.assign(payload.begin(), payload.end());
  return {};
}

}  // namespace uhca::ib
