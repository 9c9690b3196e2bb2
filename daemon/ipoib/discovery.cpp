#include "daemon/ipoib/discovery.h"

#include <net/if_arp.h>
#include <netinet/icmp6.h>

#include "daemon/ipoib/icmp.h"

namespace uhca::daemon::ipoib {
namespace {

struct Arp {
  static constexpr size_t kBytes = 56;
  using Kind = Field<0, 48>;  // It has the types of the two addresses, and then their lengths.
  using Operation = Field<48, 16>;
  using SenderLink = Section<64, 160>;
  using Sender = Section<224, 32>;
  using TargetLink = Section<256, 160>;
  using Target = Section<416, 32>;
};
constexpr u64 kIpv4OverInfiniBand = u64{ARPHRD_INFINIBAND} << 32 |
                                    u64{raw(ib::EtherType::kIpv4)} << 16 |
                                    ib::LinkAddress::kBytes << 8 | sizeof(in_addr);

// A solicitation or an advertisement.
struct NeighbourMessage {
  using Solicited = Field<33, 1>;
  using Override = Field<34, 1>;
  using Subject = Section<64, 128>;
  using Options = Section<192>;
};

struct LinkOption {
  static constexpr size_t kBytes = 24;
  using Type = Field<0, 8>;
  using Eights = Field<8, 8>;  // Every option has its length here.
  using Address = Section<32, 160>;
};

u8 link_option_type(bool is_question) {
  return is_question ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR;
}

std::vector<u8> encode_arp(const Discovery& message) {
  std::vector<u8> packet(Arp::kBytes);
  Arp::Kind::set(packet, kIpv4OverInfiniBand);
  Arp::Operation::set(packet, message.is_question ? ARPOP_REQUEST : ARPOP_REPLY);
  Arp::SenderLink::set(packet, message.sender_link.value_or(ib::LinkAddress{}).encode());
  Arp::Sender::set(packet, message.sender.ip_bytes());
  Arp::TargetLink::set(packet, message.target_link.encode());
  Arp::Target::set(packet, message.target.ip_bytes());
  return packet;
}

std::vector<u8> encode_ipv6(const Discovery& message) {
  const bool asks = message.is_question;
  const bool to_all = message.target.is_unspecified();
  std::vector<u8> body(NeighbourMessage::Options::kBit / 8 +
                       (message.sender_link ? LinkOption::kBytes : 0));
  IcmpHeader::Type::set(body, asks ? ND_NEIGHBOR_SOLICIT : ND_NEIGHBOR_ADVERT);
  NeighbourMessage::Solicited::set(body, !asks && !to_all);
  NeighbourMessage::Override::set(body, !asks);
  NeighbourMessage::Subject::set(body, (asks ? message.target : message.sender).bytes);
  if (const Bytes option = NeighbourMessage::Options::of(body); message.sender_link) {
    LinkOption::Type::set(option, link_option_type(asks));
    LinkOption::Eights::set(option, LinkOption::kBytes / 8);
    LinkOption::Address::set(option, message.sender_link->encode());
  }
  const SocketAddress to = asks     ? solicited_node_group(message.target)
                           : to_all ? all_nodes_group()
                                    : message.target;
  return icmp_packet(message.sender, to, body);
}

}  // namespace

std::optional<Discovery> Discovery::from_arp(ConstBytes packet) {
  const u32 operation = Arp::Operation::get(packet);
  if (packet.size() < Arp::kBytes || Arp::Kind::get(packet) != kIpv4OverInfiniBand ||
      (operation != ARPOP_REQUEST && operation != ARPOP_REPLY)) {
    return std::nullopt;
  }
  return Discovery{.is_question = operation == ARPOP_REQUEST,
                   .sender = SocketAddress::of_ip_bytes(Arp::Sender::of(packet)),
                   .sender_link = ib::LinkAddress::decode(Arp::SenderLink::of(packet)),
                   .target = SocketAddress::of_ip_bytes(Arp::Target::of(packet)),
                   .target_link = ib::LinkAddress::decode(Arp::TargetLink::of(packet))};
}

std::optional<Discovery> Discovery::from_ipv6(const IpPacket& packet) {
  // A message that has lost a hop came through a router, and so not from a neighbour.
  if (packet.is_ipv4() || packet.hop_limit() != 255) return std::nullopt;
  const std::optional<u8> type = icmp_type(packet);
  const ConstBytes body = packet.payload();
  const bool asks = type == ND_NEIGHBOR_SOLICIT;
  if ((!asks && type != ND_NEIGHBOR_ADVERT) || IcmpHeader::Code::get(body) != 0 ||
      NeighbourMessage::Subject::of(body).empty()) {
    return std::nullopt;
  }
  const auto subject = SocketAddress::of_ip_bytes(NeighbourMessage::Subject::of(body));
  Discovery message{.is_question = asks,
                    .sender = asks ? packet.source() : subject,
                    .target = asks ? subject : packet.destination()};
  if (!asks && message.target.is_multicast()) message.target.bytes = {};
  for (ConstBytes options = NeighbourMessage::Options::of(body); !options.empty();) {
    const size_t length = size_t{LinkOption::Eights::get(options)} * 8;
    if (length == 0 || length > options.size()) return std::nullopt;
    if (LinkOption::Type::get(options) == link_option_type(asks) && length == LinkOption::kBytes)
      message.sender_link = ib::LinkAddress::decode(LinkOption::Address::of(options));
    options = options.subspan(length);
  }
  return message;
}

std::vector<u8> Discovery::encode() const {
  return sender.family == AF_INET ? encode_arp(*this) : encode_ipv6(*this);
}

SocketAddress solicited_node_group(const SocketAddress& address) {
  const auto& own = address.bytes;
  return {AF_INET6, {0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, own[13], own[14], own[15]}};
}

SocketAddress all_nodes_group() {
  return {AF_INET6, {0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
}

}  // namespace uhca::daemon::ipoib
