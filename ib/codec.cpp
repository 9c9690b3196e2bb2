#include "ib/codec.h"

#include <algorithm>

#include "base/byte_order.h"
#include "ib/crc.h"
#include "ib/grh.h"

namespace uhca::ib {
namespace {

struct LrhFields {
  using Vl = Field<0, 4>;
  using Version = Field<4, 4>;
  using Sl = Field<8, 4>;
  using NextHeader = Field<14, 2>;
  using Dlid = Field<16, 16>;
  using Words = Field<37, 11>;
  using Slid = Field<48, 16>;
  static constexpr u32 kLocal = 2;
  static constexpr u32 kGlobal = 3;
};

struct BthFields {
  using Transport = Field<0, 3>;
  using Kind = Field<3, 5>;
  using Solicited = Field<8, 1>;
  using Migrated = Field<9, 1>;
  using Padding = Field<10, 2>;
  using Version = Field<12, 4>;
  using Pkey = Field<16, 16>;
  using Variant = Field<32, 8>;
  using DestQp = Field<40, 24>;
  using AckRequest = Field<64, 1>;
  using Psn = Field<72, 24>;
};

// Copies every header in the direction of `copy`, and returns the bytes that follow them.
auto copy_headers(auto& packet, auto copy) {
  const auto skip = [&copy](size_t bytes) { copy.bytes = copy.bytes.subspan(bytes); };
  copy(LrhFields::Vl{}, packet.vl);
  copy(LrhFields::Sl{}, packet.sl);
  copy(LrhFields::Dlid{}, packet.dlid);
  copy(LrhFields::Slid{}, packet.slid);
  skip(kLrhBytes);
  if (packet.grh) {
    copy_grh(*packet.grh, copy);
    skip(kGrhBytes);
  }
  copy(BthFields::Transport{}, packet.transport);
  copy(BthFields::Kind{}, packet.kind);
  copy(BthFields::Solicited{}, packet.solicited);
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

constexpr size_t kTrailerBytes = kIcrcBytes + kVcrcBytes;

bool is_global(ConstBytes frame) { return LrhFields::NextHeader::get(frame) == LrhFields::kGlobal; }
size_t bth_offset(ConstBytes frame) { return kLrhBytes + (is_global(frame) ? kGrhBytes : 0); }

// The ICRC takes the fields that switches and routers may change as all ones.
u32 invariant_crc(ConstBytes frame) {
  std::array<u8, kLrhBytes + kGrhBytes + kBthBytes> storage{};
  const Bytes masked = Bytes(storage).first(bth_offset(frame) + kBthBytes);
  std::ranges::copy(frame.first(masked.size()), masked.begin());
  LrhFields::Vl::set(masked, ~0U);
  BthFields::Variant::set(masked.last(kBthBytes), ~0U);
  if (is_global(frame)) {
    std::ranges::fill(masked.first(kLrhBytes), 0xff);
    const Bytes grh = masked.subspan(kLrhBytes);
    GrhFields::TrafficClass::set(grh, ~0U);
    GrhFields::FlowLabel::set(grh, ~0U);
    GrhFields::HopLimit::set(grh, ~0U);
  }
  return crc32_of(masked, frame.first(frame.size() - kTrailerBytes).subspan(masked.size()));
}

u16 variant_crc(ConstBytes frame) { return crc16_of(frame.first(frame.size() - kVcrcBytes)); }

// Both CRCs go out least significant byte first.
template <class T>
T stored_crc(ConstBytes from) {
  return std::byteswap(load_be<T>(from.data()));
}

Result<> check_framing(ConstBytes frame) {
  if (frame.size() < bth_offset(frame) + kBthBytes + kTrailerBytes) {
    return fail(EPROTO, "a packet of {} bytes is too short for its headers", frame.size());
  }
  if (stored_crc<u16>(frame.last(kVcrcBytes)) != variant_crc(frame)) {
    return fail(EBADMSG, "the packet's VCRC is wrong");
  }
  if (stored_crc<u32>(frame.last(kTrailerBytes)) != invariant_crc(frame)) {
    return fail(EBADMSG, "the packet's ICRC is wrong");
  }
  if (LrhFields::Words::get(frame) * 4 + kVcrcBytes != frame.size()) {
    return fail(EPROTO, "a packet of {} bytes has an LRH that gives another length", frame.size());
  }
  if (LrhFields::Version::get(frame) != 0 ||
      LrhFields::NextHeader::get(frame) < LrhFields::kLocal ||
      BthFields::Version::get(frame.subspan(bth_offset(frame))) != 0) {
    return fail(EPROTO, "the packet is raw, or of an unknown version");
  }
  const ConstBytes grh = frame.subspan(kLrhBytes);
  if (is_global(frame) &&
      (GrhFields::Version::get(grh) != GrhFields::kVersion ||
       GrhFields::NextHeader::get(grh) != GrhFields::kTransport ||
       GrhFields::PayloadLength::get(grh) != grh.size() - kGrhBytes - kVcrcBytes)) {
    return fail(EPROTO, "the packet's GRH has a wrong version, next header or length");
  }
  return {};
}

}  // namespace

void seal(Bytes frame) {
  store_be<u32>(frame.last(kTrailerBytes).data(), std::byteswap(invariant_crc(frame)));
  store_be<u16>(frame.last(kVcrcBytes).data(), std::byteswap(variant_crc(frame)));
}

std::vector<u8> encode(const Packet& packet) {
  const size_t length = wire_bytes(packet);
  std::vector<u8> frame(length + kVcrcBytes);
  LrhFields::NextHeader::set(frame, packet.grh ? LrhFields::kGlobal : LrhFields::kLocal);
  LrhFields::Words::set(frame, length / 4);
  if (packet.grh) frame_grh(Bytes(frame).subspan(kLrhBytes), length - kLrhBytes - kGrhBytes);
  const Bytes bth = Bytes(frame).subspan(bth_offset(frame));
  BthFields::Migrated::set(bth, true);
  BthFields::Padding::set(bth, -packet.payload.size());

  std::ranges::copy(packet.payload, copy_headers(packet, ToFields{frame}).begin());
  seal(frame);
  return frame;
}

Result<Packet> decode(ConstBytes frame) {
  TRY(check_framing(frame));
  const ConstBytes bth = frame.subspan(bth_offset(frame));
  const ExtendedHeaders has =
      extended_headers(static_cast<Transport>(BthFields::Transport::get(bth)),
                       static_cast<PacketKind>(BthFields::Kind::get(bth)));
  if (!has.valid) return fail(EPROTO, "the packet's opcode {:#04x} is unknown", bth[0]);
  const size_t overhead = kBthBytes + has.bytes() + BthFields::Padding::get(bth) + kTrailerBytes;
  if (bth.size() < overhead || bth.size() - overhead > (has.payload ? kLargestPayload : 0)) {
    return fail(EPROTO, "a packet with opcode {:#04x} cannot be {} bytes long", bth[0],
                frame.size());
  }

  Packet packet;
  if (is_global(frame)) packet.grh.emplace();
  const ConstBytes payload = copy_headers(packet, FromFields{frame}).first(bth.size() - overhead);
  packet.payload.assign(payload.begin(), payload.end());
  return packet;
}

}  // namespace uhca::ib
