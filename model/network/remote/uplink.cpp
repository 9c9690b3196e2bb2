#include "model/network/remote/uplink.h"

#include "model/network/remote/outside.h"

namespace uhca::model {
namespace {

constexpr Duration kUplinkTick = 100ms;
// An echo comes back within this many ticks. After that, the station may have moved outside.
constexpr u64 kEchoTicks = 10;

}  // namespace

Uplink::Uplink(EventLoop& loop, Fabric& fabric, std::unique_ptr<Ethernet> ethernet, Explain explain)
    : loop_(loop),
      fabric_(fabric),
      ethernet_(std::move(ethernet)),
      explain_(std::move(explain)),
      port_(*find_uplink(fabric.topology())) {
  const std::vector<TopologyNode>& nodes = fabric.topology().nodes;
  for (u32 index = 0; index < nodes.size(); ++index) {
    const TopologyNode& node = nodes[index];
    if (node.kind != NodeKind::kHost || node.elsewhere) continue;
    for (u8 number = 1; number <= node.port_count(); ++number)
      stations_[ib::number_of(node.ports[number].mac)].host = NodeId{index};
  }
  fabric.set_frame_limit(*fabric.subnet()[port_].peer, ethernet_->mtu() + ib::kFrameOverheadBytes);
  fabric.lead_out(port_, this);
  tick();
}

bool Uplink::is_recent(const Station& station) const {
  return ticks_ - station.last_tick <= kEchoTicks;
}

void Uplink::tick() {
  ticking_ = loop_.after(kUplinkTick, [this] { tick(); });
  fabric_.set_far_end(port_, {ethernet_->has_link(), fabric_.subnet()[port_].supported});
  if (++ticks_ % kEchoTicks != 0) return;
  std::erase_if(stations_,
                [this](const auto& each) { return !each.second.host && !is_recent(each.second); });
}

void Uplink::send(ConstBytes frame) {
  const ib::EthernetHeader header = *ib::EthernetHeader::read(frame);
  if (const size_t bytes = frame.size() - header.size(); bytes > ethernet_->mtu()) {
    if (std::exchange(told_of_length_, true)) return;
    return explain_(fmt::format(
        "the uplink drops a frame that needs an MTU of {}, and all like it: raise --dpdk-mtu from "
        "{}, or lower --mtu",
        bytes, ethernet_->mtu()));
  }
  const u64 source = ib::number_of(header.source);
  if (stations_.size() < kMostLearnedStations || stations_.contains(source))
    stations_[source].last_tick = ticks_;
  ethernet_->send(frame, {});
  poller_.note_traffic();
  poller_.poll_soon();
}

// The switches must not see a frame of ours come back. They would deliver it twice, and would learn
// that its sender is outside.
void Uplink::receive(ConstBytes frame) {
  const auto header = ib::EthernetHeader::read(frame);
  // The traffic of other stations is no reason to spin.
  if (header && stations_.contains(ib::number_of(header->destination))) poller_.note_traffic();
  const auto own = header ? stations_.find(ib::number_of(header->source)) : stations_.end();
  if (own == stations_.end()) return fabric_.lead_in(port_, frame);
  if (!own->second.host || std::exchange(told_of_twin_, true)) return;
  explain_(fmt::format(
      "the uplink ignores frames from outside that have the MAC of {}. Either the Ethernet echoes, "
      "which does no harm, or another fabric there has the same hosts: give each its own with "
      "--local",
      fabric_.name(*own->second.host)));
}

}  // namespace uhca::model
