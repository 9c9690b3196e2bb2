#include "daemon/netdev/offload.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <climits>

namespace uhca::daemon::netdev {
namespace {

struct TcpHeader {
  static constexpr size_t kBytes = 20;  // This is with no options.
  static constexpr size_t kMostBytes = 60;
  using Ports = Field<0, 32>;
  using Sequence = Field<32, 32>;
  using Acknowledgement = Field<64, 32>;
  using Words = Field<96, 4>;
  using Flags = Field<100, 12>;
  using Window = Field<112, 16>;
  using Sum = Field<128, 16>;
};

constexpr size_t kLongestPacket = 0xffff;

size_t tcp_header_bytes(ConstBytes tcp) { return size_t{TcpHeader::Words::get(tcp)} * 4; }

ConstBytes tcp_data(const IpPacket& packet) {
  return packet.payload().subspan(tcp_header_bytes(packet.payload()));
}

// The kernel does not check a joined packet again, so each of its segments must be intact.
bool can_be_joined(const IpPacket& packet) {
  const ConstBytes tcp = packet.payload();
  const bool plain_ip = !packet.is_ipv4() || (packet.header().size() == Ipv4Header::kBytes &&
                                              Ipv4Header::DontFragment::get(packet.header()) != 0);
  return packet.protocol() == IPPROTO_TCP && plain_ip &&
         tcp_header_bytes(tcp) >= TcpHeader::kBytes && tcp_header_bytes(tcp) < tcp.size() &&
         (TcpHeader::Flags::get(tcp) & ~TH_PUSH) == TH_ACK && packet.is_intact();
}

template <class... Fields>
bool agree_in(ConstBytes one, ConstBytes other) {
  return ((Fields::get(one) == Fields::get(other)) && ...);
}

}  // namespace

Segmenter::Segmenter(const Offload& offload, ConstBytes packet) : offload_(offload) {
  const size_t start = offload.checksum_start;
  if (offload.needs_checksum() && start + offload.checksum_offset + sizeof(u16) > packet.size())
    return;
  if (is_segmented()) {
    const auto ip = IpPacket::parse(packet);
    if (!ip || !offload.needs_checksum() || start < ip->header().size() ||
        offload.checksum_offset != TcpHeader::Sum::kBit / 8 || offload.segment_bytes == 0) {
      return;
    }
    const size_t tcp = tcp_header_bytes(packet.subspan(start));
    if (tcp < TcpHeader::kBytes || start + tcp > packet.size()) return;
    headers_ = packet.first(start + tcp);
    transport_bytes_ = packet.size() - start;
  }
  rest_ = packet.subspan(headers_.size());
}

size_t Segmenter::next_size() const {
  if (!is_segmented() || rest_.empty()) return rest_.size();
  return headers_.size() + std::min<size_t>(rest_.size(), offload_.segment_bytes);
}

void Segmenter::write_next(Bytes room) {
  const size_t data = room.size() - headers_.size();
  std::ranges::copy(headers_, room.begin());
  std::memcpy(&room[headers_.size()], rest_.data(), data);
  rest_ = rest_.subspan(data);
  if (is_segmented()) finish_segment(room);
  ++written_;
  if (!offload_.needs_checksum()) return;
  // The field holds the pseudo-header's sum so far. To UDP, a zero would mean that there is none.
  const Bytes summed = room.subspan(offload_.checksum_start);
  const u16 field = Checksum().add(summed).field();
  const bool is_tcp = offload_.checksum_offset == TcpHeader::Sum::kBit / 8;
  store_be<u16>(&summed[offload_.checksum_offset], field != 0 || is_tcp ? field : 0xffff);
}

void Segmenter::finish_segment(Bytes segment) const {
  if (IpVersion::get(segment) == 4)
    Ipv4Header::Identification::set(segment, Ipv4Header::Identification::get(segment) + written_);
  IpPacket::set_length(segment, segment.size());
  const Bytes tcp = segment.subspan(offload_.checksum_start);
  TcpHeader::Sequence::set(tcp, TcpHeader::Sequence::get(tcp) + written_ * offload_.segment_bytes);
  if (!rest_.empty()) TcpHeader::Flags::set(tcp, TcpHeader::Flags::get(tcp) & ~(TH_FIN | TH_PUSH));
  // The pseudo-header's sum was made with the whole packet's length.
  TcpHeader::Sum::set(tcp, Checksum()
                               .add(static_cast<u16>(TcpHeader::Sum::get(tcp)))
                               .add(static_cast<u16>(~transport_bytes_))
                               .add(static_cast<u16>(tcp.size()))
                               .sum());
}

void Coalescer::add(const IpPacket& packet) {
  if (!can_be_joined(packet)) {
    flush();
    return deliver_({}, std::array{packet.bytes()});
  }
  if (first_ && !continues(packet)) flush();
  if (!first_) {
    first_ = packet;
    parts_.resize(1);
    data_bytes_ = 0;
  }
  data_bytes_ += parts_.emplace_back(tcp_data(packet)).size();
  pushed_ = (TcpHeader::Flags::get(packet.payload()) & TH_PUSH) != 0;
  if (pushed_ || parts_.back().size() < parts_[1].size()) flush();
}

bool Coalescer::continues(const IpPacket& packet) const {
  const ConstBytes ours = first_->payload();
  const ConstBytes theirs = packet.payload();
  const auto options = [](ConstBytes tcp) {
    return tcp.first(tcp_header_bytes(tcp)).subspan(TcpHeader::kBytes);
  };
  const bool same_class =
      packet.is_ipv4() ? agree_in<Ipv4Header::TypeOfService>(first_->header(), packet.header())
                       : agree_in<Ipv6Header::ClassAndFlow>(first_->header(), packet.header());
  return std::ranges::equal(first_->addresses(), packet.addresses()) && same_class &&
         first_->hop_limit() == packet.hop_limit() &&
         agree_in<TcpHeader::Ports, TcpHeader::Acknowledgement, TcpHeader::Window>(ours, theirs) &&
         std::ranges::equal(options(ours), options(theirs)) &&
         TcpHeader::Sequence::get(theirs) == u32(TcpHeader::Sequence::get(ours) + data_bytes_) &&
         tcp_data(packet).size() <= parts_[1].size() &&
         data_bytes_ + packet.bytes().size() <= kLongestPacket && parts_.size() + 1 < IOV_MAX;
}

void Coalescer::flush() {
  const std::optional<IpPacket> first = std::exchange(first_, std::nullopt);
  if (!first) return;
  if (parts_.size() == 2)
    return deliver_({.flags = Offload::kChecksumHolds}, std::array{first->bytes()});

  std::array<u8, Ipv6Header::kBytes + TcpHeader::kMostBytes> room;
  const Bytes headers = std::span(room).first(first->bytes().size() - parts_[1].size());
  std::copy_n(first->bytes().begin(), headers.size(), headers.begin());
  IpPacket::set_length(headers, headers.size() + data_bytes_);
  const Bytes tcp = headers.subspan(first->header().size());
  TcpHeader::Flags::set(tcp, pushed_ ? TH_ACK | TH_PUSH : TH_ACK);
  TcpHeader::Sum::set(tcp, first->pseudo_header(tcp.size() + data_bytes_).sum());
  parts_[0] = headers;
  deliver_({.flags = Offload::kNeedsChecksum,
            .segmentation = first->is_ipv4() ? Offload::kTcpOverIpv4 : Offload::kTcpOverIpv6,
            .header_bytes = static_cast<u16>(headers.size()),
            .segment_bytes = static_cast<u16>(parts_[1].size()),
            .checksum_start = static_cast<u16>(first->header().size()),
            .checksum_offset = TcpHeader::Sum::kBit / 8},
           parts_);
}

}  // namespace uhca::daemon::netdev
