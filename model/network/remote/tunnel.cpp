#include "model/network/remote/tunnel.h"

#include <sched.h>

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

// Few poll-mode drivers have interrupts. So the daemon spins only just after a packet, and looks
// less often the longer the cables have been quiet.
Duration pause_after(Duration quiet) {
  if (quiet < 200us) return {};
  return std::min<Duration>(quiet / 8, 4ms);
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

void Tunnel::sent() {
  last_packet_ = Clock::now();
  poll_after({});
}

void Tunnel::tick() {
  ticking_ = loop_.after(TunnelCable::kHelloInterval, [this] { tick(); });
  // Sending a hello must not count as traffic, or an idle daemon would spin.
  const auto before = last_packet_;
  for (auto& [port, cable] : cables_) cable.tick();
  last_packet_ = before;
}

void Tunnel::poll_after(Duration delay) {
  if (poll_is_due_) return;
  poll_is_due_ = delay == Duration{};
  polling_ = loop_.after(delay, [this] { poll(); });
}

void Tunnel::poll() {
  poll_is_due_ = false;
  const bool busy = ethernet_->poll([this](ConstBytes frame) { receive(frame); });
  const Duration pause = busy ? Duration{} : pause_after(Clock::now() - last_packet_);
  // The programs that the packets are for may need this very core.
  if (!busy && pause == Duration{}) sched_yield();
  poll_after(pause);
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
  if (Frame::IsHello::get(frame) == 0) last_packet_ = Clock::now();
  cable->second.receive(frame);
}

}  // namespace uhca::model
