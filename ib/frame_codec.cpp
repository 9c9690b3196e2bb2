#include "ib/frame_codec.h"

#include "ib/crc.h"
#include "ib/grh.h"
#include "ib/transport_headers.h"

namespace uhca::ib {
namespace {

// `packet` runs from the network header, of `network_bytes`, to before the ICRC. The ICRC begins
// with an LRH of all ones, and takes the fields that switches and routers may change so too.
u32 roce_icrc(ConstBytes packet, size_t network_bytes, RoceVersion version) {
  const size_t udp_bytes = version == RoceVersion::kV2 ? UdpHeader::kBytes : 0;
  const size_t header_bytes = network_bytes + udp_bytes + kBthBytes;
  std::array<u8, kLrhBytes + kGrhBytes + UdpHeader::kBytes + kBthBytes> storage{};
  const Bytes masked = Bytes(storage).first(kLrhBytes + header_bytes);
  const Bytes network = masked.subspan(kLrhBytes);
  std::ranges::fill(masked.first(kLrhBytes), 0xff);
  std::ranges::copy(packet.first(header_bytes), network.begin());
  if (network_bytes == Ipv4Header::kBytes) {
    Ipv4Header::TypeOfService::set(network, ~0U);
    Ipv4Header::TimeToLive::set(network, ~0U);
    Ipv4Header::HeaderChecksum::set(network, ~0U);
  } else {
    Ipv6Header::ClassAndFlow::set(network, ~0U);
    Ipv6Header::HopLimit::set(network, ~0U);
  }
  UdpHeader::Checksum::set(network.subspan(network_bytes, udp_bytes), ~0U);
  BthVariant::set(masked.last(kBthBytes), ~0U);
  // It goes out least significant byte first.
  return std::byteswap(crc32_of(masked, packet.subspan(header_bytes)));
}

std::vector<u8> encode_roce(const Packet& packet) {
  const Encapsulation& link = *packet.ethernet;
  const bool has_udp = link.version == RoceVersion::kV2;
  const bool over_ipv4 = has_udp && is_ipv4(packet.grh->source);
  const EthernetHeader header{link.destination, link.source, link.tag,
                              over_ipv4 ? EtherType::kIpv4
                              : has_udp ? EtherType::kIpv6
                                        : EtherType::kRoceV1};
  std::vector<u8> frame(wire_bytes(packet));
  header.write(frame);

  const size_t network_bytes = over_ipv4 ? Ipv4Header::kBytes : kGrhBytes;
  const size_t following = transport_bytes(packet);
  const Bytes covered = Bytes(frame).first(frame.size() - kIcrcBytes).subspan(header.size());
  write_network_header(covered.first(network_bytes), *packet.grh, link.version, following);
  if (const Bytes udp = covered.subspan(network_bytes); has_udp) {
    UdpHeader::SourcePort::set(udp, link.flow);
    UdpHeader::DestinationPort::set(udp, kRocePort);
    UdpHeader::Length::set(udp, UdpHeader::kBytes + following);
  }
  write_transport(packet, covered.last(following - kIcrcBytes));
  store_be<u32>(Bytes(frame).last(kIcrcBytes).data(),
                roce_icrc(covered, network_bytes, link.version));
  return frame;
}

// Gives the bytes from the network header to the ICRC, without the frame's padding.
Result<ConstBytes> roce_packet_in(ConstBytes frame, const FrameLayers& layers,
                                  RoceVersion version) {
  const ConstBytes network = frame.subspan(layers.ethernet.size());
  if (version == RoceVersion::kV1) {
    const size_t length = kGrhBytes + GrhFields::PayloadLength::get(network);
    if (length <= network.size() && GrhFields::Version::get(network) == GrhFields::kVersion &&
        GrhFields::NextHeader::get(network) == GrhFields::kTransport) {
      return network.first(length);
    }
    return fail(EPROTO, "the packet's GRH has a wrong version, next header or length");
  }
  if (layers.is_ipv4() && !Checksum().add(layers.ip_header).holds())
    return fail(EBADMSG, "the packet's IP checksum is wrong");
  if ((layers.is_ipv4() && layers.ip_header.size() != Ipv4Header::kBytes) ||
      UdpHeader::Length::get(layers.ip_payload) != layers.ip_payload.size()) {
    return fail(EPROTO, "the packet has IP options, or a UDP header that gives another length");
  }
  return network.first(layers.ip_header.size() + layers.ip_payload.size());
}

}  // namespace

std::vector<u8> encode_frame(const Packet& packet) {
  std::vector<u8> frame = packet.is_plain_frame() ? packet.payload : encode_roce(packet);
  frame.resize(std::max(frame.size(), kShortestFrameBytes));
  return frame;
}

std::optional<Packet> plain_frame(std::vector<u8> frame) {
  const auto layers = FrameLayers::of(frame);
  if (!layers) return std::nullopt;
  Checksum flow;
  flow.add(layers->ip_addresses());
  if (layers->has_ports()) flow.add(layers->ip_payload.first(2 * sizeof(u16)));
  const EthernetHeader& header = layers->ethernet;
  return Packet{.ethernet = Encapsulation{header.destination, header.source, header.tag,
                                          RoceVersion::kNone, flow.sum()},
                .payload = std::move(frame)};
}

RoceVersion roce_version_of(const FrameLayers& layers) {
  if (layers.ethernet.type == EtherType::kRoceV1) return RoceVersion::kV1;
  const bool is_v2 = layers.has_ports() && layers.protocol == IPPROTO_UDP &&
                     UdpHeader::DestinationPort::get(layers.ip_payload) == kRocePort;
  return is_v2 ? RoceVersion::kV2 : RoceVersion::kNone;
}

Result<Packet> decode_roce(ConstBytes frame) {
  const auto layers = FrameLayers::of(frame);
  const RoceVersion version = layers ? roce_version_of(*layers) : RoceVersion::kNone;
  if (version == RoceVersion::kNone) return fail(EPROTO, "the frame is not RoCE");
  const ConstBytes whole = TRY(roce_packet_in(frame, *layers, version));
  const bool has_udp = version == RoceVersion::kV2;
  const size_t network_bytes = has_udp ? layers->ip_header.size() : kGrhBytes;
  const size_t bth = network_bytes + (has_udp ? UdpHeader::kBytes : 0);
  if (whole.size() < bth + kBthBytes + kIcrcBytes)
    return fail(EPROTO, "a frame of {} bytes is too short for RoCE's headers", frame.size());
  const ConstBytes covered = whole.first(whole.size() - kIcrcBytes);
  if (load_be<u32>(whole.last(kIcrcBytes).data()) != roce_icrc(covered, network_bytes, version))
    return fail(EBADMSG, "the packet's ICRC is wrong");

  const EthernetHeader& header = layers->ethernet;
  const u16 source_port = UdpHeader::SourcePort::get(layers->ip_payload);
  Packet packet{.ethernet = Encapsulation{header.destination, header.source, header.tag, version,
                                          source_port},
                .grh = read_network_header(whole, network_bytes == Ipv4Header::kBytes)};
  TRY(read_transport(covered.subspan(bth), packet));
  return packet;
}

}  // namespace uhca::ib
