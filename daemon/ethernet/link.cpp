#include "daemon/ethernet/link.h"

namespace uhca::daemon::ethernet {

Result<std::unique_ptr<daemon::Link>> Link::start(EventLoop& loop, SubnetPort& port,
                                                  std::optional<u16> vlan, Listeners listeners) {
  std::unique_ptr<Link> link(new Link(loop, port, std::move(listeners)));
  Link* self = link.get();
  hw::Device& device = port.hca().device();
  self->header_ = {.source = device.info().mac, .tag = vlan};
  self->why_down_ = "it has no link";
  const size_t header_bytes = self->header_.size();
  self->queue_ =
      TRY(FrameQueue::create({&port.hca(), port.number()},
                             {verbs::QpType::kRawPacket, header_bytes,
                              device.ethernet().most_mtu() + ib::EthernetHeader::kTagBytes},
                             std::bind_front(&Link::receive, self)));
  TRY(self->queue_->start({}));
  self->flow_ = TRY(verbs::Flow::for_interface(self->queue_->qp()));
  self->port_changes_ = port.changes().add([self] { self->follow_port(); });
  self->follow_port();
  return link;
}

void Link::follow_port() { enter(port_.view().active ? State::kUp : State::kDown); }

bool Link::aim_at(const HardwareAddress& to) {
  header_.destination = std::get<ib::Mac>(to);
  return state() == State::kUp;
}

std::optional<Bytes> Link::add(ib::EtherType type, size_t payload_bytes) {
  const std::optional<Bytes> frame = queue_->add(header_.size() + payload_bytes);
  if (!frame) return std::nullopt;
  header_.type = type;
  header_.write(*frame);
  return frame->subspan(header_.size());
}

void Link::receive(std::span<const FrameQueue::Arrival> arrivals) {
  std::vector<Frame> frames;
  for (const FrameQueue::Arrival& arrival : arrivals) {
    const auto header = ib::EthernetHeader::read(arrival.frame);
    if (header && header->source != header_.source &&
        ib::vlan_in(header->tag.value_or(0)) == header_.tag.value_or(0)) {
      frames.push_back({header->type, arrival.frame.subspan(header->size()), header->source});
    }
  }
  listeners_.arrival(frames);
}

}  // namespace uhca::daemon::ethernet
