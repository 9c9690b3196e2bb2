#include "model/network/remote/tunnel_cable.h"

#include "ib/field_copy.h"

namespace uhca::model {
namespace {

using Frame = TunnelFrame;

// As on an InfiniBand link, a sender stays within what the receiver can hold. An Ethernet port's
// receive ring would otherwise overflow whenever its daemon is busy.
constexpr u32 kCredits = 192;
constexpr u32 kCreditBatch = 48;
constexpr size_t kMostWaitingPackets = 16'384;
constexpr size_t kLongestPacket = 8192;

constexpr MacAddress kBroadcast{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

void copy_link_offer(auto& offer, auto copy) {
  copy(Frame::Trainings{}, offer.trainings);
  copy(Frame::Widths{}, offer.modes.widths);
  copy(Frame::Speeds{}, offer.modes.speeds);
  copy(Frame::ExtendedSpeeds{}, offer.modes.extended);
  copy(Frame::ExtendedSpeeds2{}, offer.modes.extended2);
  copy(Frame::Fdr10{}, offer.modes.fdr10);
  copy(Frame::Willing{}, offer.willing);
}

}  // namespace

TunnelCable::Header TunnelCable::header() const {
  const PortId far = *setting_.fabric.topology()[port_.node].ports[port_.number].peer;
  Header header{};
  Frame::Destination::set(header, patience_ > 0 ? peer_ : kBroadcast);
  Frame::Source::set(header, setting_.ethernet.address());
  Frame::EtherType::set(header, Frame::kEtherType);
  Frame::Version::set(header, Frame::kVersion);
  Frame::Node::set(header, far.node);
  Frame::Port::set(header, far.number);
  Frame::Topology::set(header, setting_.topology_digest);
  Frame::Sequence::set(header, sent_);
  return header;
}

bool TunnelCable::has_credit() const { return sent_ - sent_and_received_ < kCredits; }

void TunnelCable::send(ConstBytes packet) {
  if (waiting_.empty() && has_credit()) return send_pieces(packet);
  if (waiting_.size() < kMostWaitingPackets) waiting_.emplace_back(packet.begin(), packet.end());
}

void TunnelCable::send_pieces(ConstBytes packet) {
  const size_t room = setting_.ethernet.mtu() + Frame::kEthernetHeaderBytes - Frame::kHeaderBytes;
  Header head = header();
  for (size_t offset = 0; offset < packet.size(); offset += room) {
    const ConstBytes piece = packet.subspan(offset, std::min(room, packet.size() - offset));
    Frame::Sequence::set(head, sent_++);
    Frame::Offset::set(head, offset);
    Frame::Length::set(head, piece.size());
    Frame::IsLast::set(head, offset + piece.size() == packet.size());
    setting_.ethernet.send(head, piece);
  }
  setting_.sent();
}

void TunnelCable::say_hello() {
  const LinkOffer offer = setting_.fabric.offer(port_);
  Header hello = header();
  Frame::IsHello::set(hello, true);
  Frame::Received::set(hello, reported_ = received_);
  copy_link_offer(offer, ToFields{hello});
  Frame::Hears::set(hello, patience_ > 0);
  setting_.ethernet.send(hello, {});
  setting_.sent();
}

void TunnelCable::tick() {
  if (patience_ > 0 && --patience_ == 0) {
    waiting_.clear();
    setting_.fabric.set_far_end(port_, {});
  }
  say_hello();
}

void TunnelCable::receive(ConstBytes frame) {
  if (Frame::IsHello::get(frame) != 0) return receive_hello(frame);
  if (patience_ > 0) receive_piece(frame);
}

void TunnelCable::receive_hello(ConstBytes frame) {
  const bool first = std::exchange(patience_, kSilentIntervals) == 0;
  const bool heard = Frame::Hears::get(frame) != 0;
  std::ranges::copy(Frame::Source::of(frame), peer_.begin());
  // Taking the peer's count as ours returns the credits of any pieces that the Ethernet lost.
  received_ = Frame::Sequence::get(frame);
  sent_and_received_ = Frame::Received::get(frame);

  // We answer first, so that the peer's link is up before our port sends it any packet.
  if (first || !heard) say_hello();
  LinkOffer offer;
  copy_link_offer(offer, FromFields{frame});
  offer.willing &= heard;
  setting_.fabric.set_far_end(port_, offer);
  for (; !waiting_.empty() && has_credit(); waiting_.pop_front()) send_pieces(waiting_.front());
}

void TunnelCable::receive_piece(ConstBytes frame) {
  const ConstBytes rest = frame.subspan(Frame::kHeaderBytes);
  const ConstBytes piece = rest.first(std::min<size_t>(rest.size(), Frame::Length::get(frame)));
  const u32 offset = Frame::Offset::get(frame);
  patience_ = kSilentIntervals;
  received_ = Frame::Sequence::get(frame) + 1;
  if (received_ - reported_ >= kCreditBatch) say_hello();

  // A packet that has lost a piece fails its CRC, and the port counts it.
  if (offset == 0 && !partial_.empty()) setting_.fabric.lead_in(port_, std::exchange(partial_, {}));
  if (partial_.size() < kLongestPacket) append(partial_, piece);
  if (Frame::IsLast::get(frame) == 0) return;
  setting_.fabric.lead_in(port_, partial_);
  partial_.clear();
}

}  // namespace uhca::model
