#include "daemon/netdev/discovery.h"

#include <net/if_arp.h>
#include <netinet/icmp6.h>

#include "daemon/netdev/icmp.h"

namespace uhca::daemon::netdev {
namespace {

// A link address has another size and place on each link layer.
struct LinkFormat {
  static LinkFormat of(ib::LinkLayer layer) {
    if (layer == ib::LinkLayer::kEthernet) return {ARPHRD_ETHER, sizeof(ib::Mac), 8};
    return {ARPHRD_INFINIBAND, ib::LinkAddress::kBytes, 24};
  }

  HardwareAddress decode(ConstBytes address) const {
    if (hardware_type == ARPHRD_ETHER) return from_bytes<ib::Mac>(address);
    return ib::LinkAddress::decode(address);
  }
  u64 arp_kind() const {
    return u64{hardware_type} << 32 | u64{raw(ib::EtherType::kIpv4)} << 16 | bytes << 8 |
           sizeof(in_addr);
  }
  size_t arp_party_bytes() const { return bytes + sizeof(in_addr); }

  u16 hardware_type;
  size_t bytes;
  size_t option_bytes;  // Neighbour discovery has the address at the end of so many.
};

// The sender's two addresses follow, and then the target's.
struct Arp {
  static constexpr size_t kBytes = 8;
  using Kind = Field<0, 48>;  // It has the types of the two addresses, and then their lengths.
  using Operation = Field<48, 16>;
};

// A solicitation or an advertisement.
struct NeighbourMessage {
  using Solicited = Field<33, 1>;
  using Override = Field<34, 1>;
  using Subject = Section<64, 128>;
  using Options = Section<192>;
};

struct LinkOption {
  using Type = Field<0, 8>;
  using Eights = Field<8, 8>;  // Every option has its length here.
};

u8 link_option_type(bool is_question) {
  return is_question ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR;
}

std::vector<u8> encode_arp(const Discovery& message, const LinkFormat& format) {
  std::vector<u8> packet(Arp::kBytes);
  Arp::Kind::set(packet, format.arp_kind());
  Arp::Operation::set(packet, message.is_question ? ARPOP_REQUEST : ARPOP_REPLY);
  for (const auto& [link, address] : {std::tie(message.sender_link, message.sender),
                                      std::tie(message.target_link, message.target)}) {
    append(packet, link ? encode(*link) : std::vector<u8>(format.bytes));
    append(packet, address.ip_bytes());
  }
  return packet;
}

std::vector<u8> encode_ipv6(const Discovery& message, const LinkFormat& format) {
  const bool asks = message.is_question;
  const bool to_all = message.target.is_unspecified();
  std::vector<u8> body(NeighbourMessage::Options::kBit / 8 +
                       (message.sender_link ? format.option_bytes : 0));
  IcmpHeader::Type::set(body, asks ? ND_NEIGHBOR_SOLICIT : ND_NEIGHBOR_ADVERT);
  NeighbourMessage::Solicited::set(body, !asks && !to_all);
  NeighbourMessage::Override::set(body, !asks);
  NeighbourMessage::Subject::set(body, (asks ? message.target : message.sender).bytes);
  if (const Bytes option = NeighbourMessage::Options::of(body); message.sender_link) {
    LinkOption::Type::set(option, link_option_type(asks));
    LinkOption::Eights::set(option, format.option_bytes / 8);
    std::ranges::copy(encode(*message.sender_link), option.last(format.bytes).begin());
  }
  const SocketAddress to = asks     ? solicited_node_group(message.target)
                           : to_all ? all_nodes_group()
                                    : message.target;
  return icmp_packet(message.sender, to, body);
}

}  // namespace

std::optional<Discovery> Discovery::from_arp(ConstBytes packet, ib::LinkLayer layer) {
  const LinkFormat format = LinkFormat::of(layer);
  const u32 operation = Arp::Operation::get(packet);
  if (packet.size() < Arp::kBytes + 2 * format.arp_party_bytes() ||
      Arp::Kind::get(packet) != format.arp_kind() ||
      (operation != ARPOP_REQUEST && operation != ARPOP_REPLY)) {
    return std::nullopt;
  }
  const ConstBytes sender = packet.subspan(Arp::kBytes, format.arp_party_bytes());
  const ConstBytes target = packet.subspan(Arp::kBytes + sender.size(), sender.size());
  return Discovery{.is_question = operation == ARPOP_REQUEST,
                   .sender = SocketAddress::of_ip_bytes(sender.subspan(format.bytes)),
                   .sender_link = format.decode(sender),
                   .target = SocketAddress::of_ip_bytes(target.subspan(format.bytes)),
                   .target_link = format.decode(target)};
}

std::optional<Discovery> Discovery::from_ipv6(const IpPacket& packet, ib::LinkLayer layer) {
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
  const LinkFormat format = LinkFormat::of(layer);
  for (ConstBytes options = NeighbourMessage::Options::of(body); !options.empty();) {
    const size_t length = size_t{LinkOption::Eights::get(options)} * 8;
    if (length == 0 || length > options.size()) return std::nullopt;
    if (LinkOption::Type::get(options) == link_option_type(asks) && length == format.option_bytes)
      message.sender_link = format.decode(options.first(length).last(format.bytes));
    options = options.subspan(length);
  }
  return message;
}

std::vector<u8> Discovery::encode(ib::LinkLayer layer) const {
  return (sender.family == AF_INET ? encode_arp : encode_ipv6)(*this, LinkFormat::of(layer));
}

SocketAddress solicited_node_group(const SocketAddress& address) {
  const auto& own = address.bytes;
  return {AF_INET6, {0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, own[13], own[14], own[15]}};
}

SocketAddress all_nodes_group() {
  return {AF_INET6, {0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
}

}  // namespace uhca::daemon::netdev
