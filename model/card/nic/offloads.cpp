#include "model/card/nic/offloads.h"

#include "ib/checksum.h"

namespace uhca::model {
namespace {

using ib::Ipv4Header;
using ib::Ipv6Header;
using ib::UdpHeader;

struct TcpFields {
  static constexpr size_t kBytes = 20;  // This is with no options.
  using Sequence = Field<32, 32>;
  using Words = Field<96, 4>;
  using WindowReduced = Field<104, 1>;
  using Acknowledges = Field<107, 1>;
  using Push = Field<108, 1>;
  using Finish = Field<111, 1>;
  using Checksum = Field<128, 16>;
};

constexpr size_t kTagOffset = FrameStart::Type::kBit / 8;

Bytes writable_part(Frame& frame, ConstBytes part) {
  return Bytes(frame).subspan(part.data() - frame.data(), part.size());
}

bool has_checksummed_transport(const ParsedFrame& frame) {
  return frame.has_ports() &&
         (frame.protocol == IPPROTO_UDP || frame.ip_payload.size() >= TcpFields::kBytes);
}

ib::Checksum transport_sum(const ParsedFrame& frame) {
  ib::Checksum sum;
  sum.add(frame.ip_addresses()).add(u16{frame.protocol});
  return sum.add(static_cast<u16>(frame.ip_payload.size())).add(frame.ip_payload);
}

bool transport_is_intact(const ParsedFrame& frame) {
  if (!has_checksummed_transport(frame)) return false;
  const bool waived = frame.protocol == IPPROTO_UDP && frame.is_ipv4() &&
                      UdpHeader::Checksum::get(frame.ip_payload) == 0;
  return waived || transport_sum(frame).holds();
}

u8 transport_type(const ParsedFrame& frame) {
  enum : u8 { kNone, kTcp, kUdp, kTcpAckAlone, kTcpAckWithData };
  if (!has_checksummed_transport(frame)) return kNone;
  if (frame.protocol == IPPROTO_UDP) return kUdp;
  if (TcpFields::Acknowledges::get(frame.ip_payload) == 0) return kTcp;
  const size_t header = size_t{TcpFields::Words::get(frame.ip_payload)} * 4;
  return frame.ip_payload.size() > header ? kTcpAckWithData : kTcpAckAlone;
}

// The sender's own length is for the whole send, or is zero.
void fit_ip_header(Frame& frame, u32 index) {
  const Bytes ip = Bytes(frame).subspan(link_header_bytes(frame));
  if (ib::IpVersion::get(ip) != 4)
    return Ipv6Header::PayloadLength::set(ip, ip.size() - Ipv6Header::kBytes);
  Ipv4Header::TotalLength::set(ip, ip.size());
  Ipv4Header::Identification::set(ip, Ipv4Header::Identification::get(ip) + index);
}

u32 toeplitz_hash(ConstBytes input, ConstBytes key) {
  u32 hash = 0;
  for (size_t byte = 0; byte < input.size(); ++byte) {
    const u64 window = Field<0, 40>::get(key.subspan(byte));
    for (u32 bit = 0; bit < 8; ++bit) {
      if ((input[byte] & 0x80 >> bit) != 0) hash ^= window >> (8 - bit);
    }
  }
  return hash;
}

u32 inverted_xor_hash(ConstBytes input) {
  u32 sum = 0;
  for (const u8 byte : input) sum ^= byte;
  u32 hash = 0;
  for (u32 bit = 0; bit < 8; ++bit) hash |= (sum >> bit & 1) << (7 - bit);
  return hash;
}

}  // namespace

void fill_ip_checksum(Frame& frame) {
  const ParsedFrame parsed(frame);
  if (!parsed.is_ipv4()) return;
  const Bytes header = writable_part(frame, parsed.ip_header);
  Ipv4Header::HeaderChecksum::set(header, 0);
  Ipv4Header::HeaderChecksum::set(header, ib::Checksum().add(header).field());
}

void fill_transport_checksum(Frame& frame) {
  const ParsedFrame parsed(frame);
  if (!has_checksummed_transport(parsed)) return;
  const Bytes header = writable_part(frame, parsed.ip_payload);
  if (parsed.protocol == IPPROTO_TCP) {
    TcpFields::Checksum::set(header, 0);
    return TcpFields::Checksum::set(header, transport_sum(parsed).field());
  }
  UdpHeader::Checksum::set(header, 0);
  const u16 field = transport_sum(parsed).field();
  UdpHeader::Checksum::set(header,
                           field == 0 ? 0xffff : field);  // Zero would mean that it has none.
}

std::vector<Frame> cut_large_send(ConstBytes send, size_t header_bytes, size_t mss) {
  std::vector<Frame> frames;
  if (mss == 0 || header_bytes < ib::EthernetHeader::kUntaggedBytes) return frames;
  const ConstBytes payload = send.subspan(header_bytes);
  constexpr size_t kMostFrames = 8192;  // TCP's least MSS stays below this on the longest send.
  if (payload.size() > mss * kMostFrames) return frames;
  for (size_t offset = 0; offset < payload.size() || offset == 0; offset += mss) {
    const ConstBytes share = payload.subspan(offset, std::min(mss, payload.size() - offset));
    Frame frame = copy_of(send.first(header_bytes));
    frame.insert(frame.end(), share.begin(), share.end());
    fit_ip_header(frame, frames.size());
    const ParsedFrame parsed(frame);
    if (!has_checksummed_transport(parsed)) return {};
    const Bytes header = writable_part(frame, parsed.ip_payload);
    const bool is_udp = parsed.protocol == IPPROTO_UDP;
    const size_t own_bytes = is_udp ? UdpHeader::kBytes : size_t{TcpFields::Words::get(header)} * 4;
    if (header.size() != own_bytes + share.size()) return {};
    if (is_udp) {
      UdpHeader::Length::set(header, header.size());
    } else {
      TcpFields::Sequence::set(header, TcpFields::Sequence::get(header) + offset);
      if (offset != 0) TcpFields::WindowReduced::set(header, false);
      if (offset + mss < payload.size()) {
        TcpFields::Push::set(header, false);
        TcpFields::Finish::set(header, false);
      }
    }
    frames.push_back(std::move(frame));
  }
  return frames;
}

void insert_vlan_tag(Frame& frame, u16 type, u16 tag) {
  frame.insert(frame.begin() + kTagOffset, ib::EthernetHeader::kTagBytes, 0);
  FrameStart::Type::set(frame, type);
  FrameStart::Tag::set(frame, tag);
}

FlowHash hash_of(const ParsedFrame& frame, const HashRule& rule) {
  enum : u8 { kIpv4 = 1 << 2, kIpv6 = 2 << 2, kTcp = 1 << 6, kUdp = 2 << 6, kSpi = 3 << 6 };
  if (rule.function == hw::HashFunction::kNone || frame.ip_header.empty() ||
      frame.is_ipv4() == rule.for_ipv6) {
    return {};
  }
  FlowHash hash;
  std::vector<u8> input;
  const auto take = [&](u32 field, ConstBytes bytes, u8 type) {
    if ((rule.fields & field) == 0) return;
    input.insert(input.end(), bytes.begin(), bytes.end());
    hash.type |= type;
  };
  const auto take_ends = [&](u32 source_field, ConstBytes source, ConstBytes destination, u8 type) {
    if (rule.symmetric && std::ranges::lexicographical_compare(destination, source))
      std::swap(source, destination);
    take(source_field, source, type);
    take(source_field << 1, destination, type);
  };
  static_assert(hw::kHashDestinationIp == hw::kHashSourceIp << 1 &&
                hw::kHashDestinationPort == hw::kHashSourcePort << 1);
  take_ends(hw::kHashSourceIp, frame.source_ip(), frame.destination_ip(),
            frame.is_ipv4() ? kIpv4 : kIpv6);
  const ConstBytes next = frame.ip_payload;
  if (frame.has_ports() && (frame.protocol == IPPROTO_UDP) == rule.for_udp) {
    take_ends(hw::kHashSourcePort, next.first(2), next.subspan(2, 2), rule.for_udp ? kUdp : kTcp);
  } else if ((frame.protocol == IPPROTO_ESP || frame.protocol == IPPROTO_AH) && next.size() >= 8) {
    take(hw::kHashIpsecSpi, next.subspan(frame.protocol == IPPROTO_AH ? 4 : 0, 4), kSpi);
  }
  hash.value = rule.function == hw::HashFunction::kToeplitz ? toeplitz_hash(input, rule.key)
                                                            : inverted_xor_hash(input);
  return hash;
}

std::array<u8, FrameReport::kBytes> prepare_for_host(Frame& frame, bool strip, FlowHash hash) {
  constexpr size_t kUntagged = ib::EthernetHeader::kUntaggedBytes;
  std::array<u8, FrameReport::kBytes> report{};
  if (strip && FrameStart::Type::get(frame) == raw(ib::EtherType::kVlan) &&
      link_header_bytes(frame) > kUntagged) {
    FrameReport::TagWasStripped::set(report, true);
    FrameReport::Tag::set(report, FrameStart::Tag::get(frame));
    const auto tag = frame.begin() + kTagOffset;
    frame.erase(tag, tag + ib::EthernetHeader::kTagBytes);
  }
  FrameReport::Hash::set(report, hash.value);
  FrameReport::HashType::set(report, hash.type);
  FrameReport::LinkIsIntact::set(report, true);
  FrameReport::Checksum::set(report, ib::Checksum().add(Bytes(frame).subspan(kUntagged)).sum());
  const ParsedFrame parsed(frame);
  if (parsed.ip_header.empty()) return report;
  FrameReport::IpType::set(report, parsed.is_ipv4() ? 2 : 1);
  FrameReport::IpIsIntact::set(report,
                               !parsed.is_ipv4() || ib::Checksum().add(parsed.ip_header).holds());
  FrameReport::IsFragment::set(report, parsed.is_fragment);
  FrameReport::TransportType::set(report, transport_type(parsed));
  FrameReport::TransportIsIntact::set(report, transport_is_intact(parsed));
  return report;
}

}  // namespace uhca::model
