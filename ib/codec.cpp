#include "ib/codec.h"

#include <algorithm>

#include "base/byte_order.h"
#include "ib/crc.h"
#include "ib/frame_codec.h"
#include "ib/grh.h"
#include "ib/transport_headers.h"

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

void copy_lrh(auto& packet, auto copy) {
  copy(LrhFields::Vl{}, packet.vl);
  copy(LrhFields::Sl{}, packet.sl);
  copy(LrhFields::Dlid{}, packet.dlid);
  copy(LrhFields::Slid{}, packet.slid);
}

constexpr size_t kTrailerBytes = kIcrcBytes + kVcrcBytes;

bool is_global(ConstBytes frame) { return LrhFields::NextHeader::get(frame) == LrhFields::kGlobal; }
size_t bth_offset(ConstBytes frame) { return kLrhBytes + (is_global(frame) ? kGrhBytes : 0); }

// Takes the bytes before the ICRC, for which the fields that switches and routers may change count
// as all ones.
Crcs crcs_before_trailer(ConstBytes frame) {
  std::array<u8, kLrhBytes + kGrhBytes + kBthBytes> storage{};
  const Bytes masked = Bytes(storage).first(bth_offset(frame) + kBthBytes);
  std::ranges::copy(frame.first(masked.size()), masked.begin());
  LrhFields::Vl::set(masked, ~0U);
  BthVariant::set(masked.last(kBthBytes), ~0U);
  if (is_global(frame)) {
    std::ranges::fill(masked.first(kLrhBytes), 0xff);
    const Bytes grh = masked.subspan(kLrhBytes);
    GrhFields::TrafficClass::set(grh, ~0U);
    GrhFields::FlowLabel::set(grh, ~0U);
    GrhFields::HopLimit::set(grh, ~0U);
  }
  Crcs crcs(masked, frame.first(masked.size()));
  crcs.add(frame.first(frame.size() - kTrailerBytes).subspan(masked.size()));
  return crcs;
}

// The VCRC covers the ICRC too.
u16 variant_crc(Crcs before_trailer, ConstBytes frame) {
  before_trailer.add(frame.last(kTrailerBytes).first(kIcrcBytes));
  return before_trailer.crc16();
}

// Both CRCs go out least significant byte first.
template <class T>
T stored_crc(ConstBytes from) {
  return std::byteswap(load_be<T>(from.data()));
}

Result<> check_framing(ConstBytes frame) {
  if (frame.size() < bth_offset(frame) + kBthBytes + kTrailerBytes) {
    return fail(EPROTO, "a packet of {} bytes is too short for its headers", frame.size());
  }
  const Crcs crcs = crcs_before_trailer(frame);
  if (stored_crc<u16>(frame.last(kVcrcBytes)) != variant_crc(crcs, frame)) {
    return fail(EBADMSG, "the packet's VCRC is wrong");
  }
  if (stored_crc<u32>(frame.last(kTrailerBytes)) != crcs.crc32()) {
    return fail(EBADMSG, "the packet's ICRC is wrong");
  }
  if (LrhFields::Words::get(frame) * 4 + kVcrcBytes != frame.size()) {
    return fail(EPROTO, "a packet of {} bytes has an LRH that gives another length", frame.size());
  }
  if (LrhFields::Version::get(frame) != 0 ||
      LrhFields::NextHeader::get(frame) < LrhFields::kLocal) {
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
  const Crcs crcs = crcs_before_trailer(frame);
  store_be<u32>(frame.last(kTrailerBytes).data(), std::byteswap(crcs.crc32()));
  store_be<u16>(frame.last(kVcrcBytes).data(), std::byteswap(variant_crc(crcs, frame)));
}

std::vector<u8> encode(const Packet& packet) {
  if (packet.ethernet) return encode_frame(packet);
  const size_t length = wire_bytes(packet);
  std::vector<u8> frame(length + kVcrcBytes);
  copy_lrh(packet, ToFields{frame});
  LrhFields::NextHeader::set(frame, packet.grh ? LrhFields::kGlobal : LrhFields::kLocal);
  LrhFields::Words::set(frame, length / 4);
  const Bytes before_bth = Bytes(frame).first(bth_offset(frame));
  if (packet.grh)
    write_network_header(before_bth, *packet.grh, RoceVersion::kNone, transport_bytes(packet));
  write_transport(packet, Bytes(frame).first(length - kIcrcBytes).subspan(before_bth.size()));
  seal(frame);
  return frame;
}

Result<Packet> decode(ConstBytes frame) {
  TRY(check_framing(frame));
  Packet packet;
  copy_lrh(packet, FromFields{frame});
  if (is_global(frame)) packet.grh = read_network_header(frame.subspan(kLrhBytes), false);
  TRY(read_transport(frame.first(frame.size() - kTrailerBytes).subspan(bth_offset(frame)), packet));
  return packet;
}

}  // namespace uhca::ib
