#include "model/network/remote/tunnel.h"

#include "base/byte_order.h"
#include "ib/crc.h"

namespace uhca::model {
namespace {

u32 digest_of(const Topology& topology) {
  std::vector<be64> words;
  for (const TopologyNode& node : topology.nodes) {
    words.emplace_back(raw(node.guid));
    for (const TopologyPort& port : node.ports) {
      words.emplace_back(port.peer ? u64{raw(port.peer->node)} << 8 | port.peer->number : 0);
    }
  }
  return crc32_of(bytes_of(words.front()),
                  {reinterpret_cast<const u8*>(words.data()), words.size() * sizeof(be64)});
}

}  // namespace

Tunnel::Tunnel(EventLoop& loop, Fabric& fabric, std::unique_ptr<Ethernet> ethernet, Explain explain)
    : loop_(loop),
      ethernet_(std::move(ethernet)),
      explain_(std::move(explain)),
      setting_{fabric, *ethernet_, digest_of(fabric.topology()), [this] { sent(); }} {
  const Topology& topology = fabric.topology();
  for (u32 index = 0; index < topology.nodes.size(); ++index) {
    const TopologyNode& node = topology.nodes[index];
    for (u8 number = 1; !node.elsewhere && number <= node.port_count(); ++number) {
      const PortId port{NodeId{index}, number};
      const auto& peer = node.ports[number].peer;
      if (peer && topology[peer->node].elsewhere) cables_.try_emplace(port, setting_, port);
    }
  }
  tick();
}

// A regular hello must not count as traffic, or an idle daemon would spin.
void Tunnel::sent() {
  if (!is_ticking_) poller_.note_traffic();
  poller_.poll_soon();
}

void Tunnel::tick() {
  ticking_ = loop_.after(TunnelCable::kHelloInterval, [this] { tick(); });
  is_ticking_ = true;
  for (auto& [port, cable] : cables_) cable.tick();
  is_ticking_ = false;
}

void Tunnel::receive(ConstBytes frame) {
  using Frame = TunnelFrame;
  if (frame.size() < Frame::kHeaderBytes || Frame::EtherType::get(frame) != Frame::kEtherType)
    return;
  if (Frame::Version::get(frame) != Frame::kVersion ||
      Frame::Topology::get(frame) != setting_.topology_digest) {
    if (const Explain explain = std::exchange(explain_, {})) {
      explain("a machine on this Ethernet has another topology or version of uhca, and is ignored");
    }
    return;
  }
  const auto cable =
      cables_.find({NodeId{Frame::Node::get(frame)}, static_cast<u8>(Frame::Port::get(frame))});
  if (cable == cables_.end()) return;
  if (Frame::IsHello::get(frame) == 0) poller_.note_traffic();
  cable->second.receive(frame);
}

}  // namespace uhca::model
