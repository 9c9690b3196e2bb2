// An adapter follows its ports here, and finds whom each packet that arrives is for.
#include "ib/frame_codec.h"
#include "model/card/adapter/adapter.h"
#include "model/transport/roce.h"

namespace uhca::model {

void Adapter::port_updated(u8 number) {
  if (number > kMaxPorts) return;
  const Fabric& network = core_.engine.network();
  const HostPort port = network.host_port(function().port(number));
  PortState& state = core_.state.ports[number];
  state = {port.lid, port.lmc, port.mtu, network.is_ethernet(), port.pkeys, port.gids, state.roce};
  auto& indices = core_.worker.fabric().adapters_by_lid;
  for (u32 lid = raw(port.lid); lid < raw(port.lid) + (1U << port.lmc) && lid < indices.size();
       ++lid)
    indices[lid].store(core_.state.index);
  core_.engine.invalidate_caches();
}

void Adapter::set_roce_address(u32 index, const RoceAddress& address) {
  core_.state.ports[1].roce.at(index) = address;
  core_.worker.fabric().adapters_by_lid[hint_index(address.gid)].store(core_.state.index);
  core_.engine.invalidate_caches();
}

void Adapter::receive(u8 port, const Packet& packet) {
  if (port == 0 || port > kMaxPorts) return;
  if (packet.is_plain_frame()) return receive_roce_frame(packet);
  if (packet.ethernet && !takes_as_roce(*packet.ethernet, &packet.grh->destination))
    return receive_frame(packet);
  packet.is_for_group() ? receive_for_group(port, packet) : receive_for_qp(port, packet);
}

// With no `group`, any multicast frame may be for one that a QP has joined.
bool Adapter::takes_as_roce(const Encapsulation& link, const Gid* group) const {
  if (!has_roce_) return false;
  if (is_group(link.destination)) return group == nullptr || core_.groups.contains(*group);
  return std::ranges::any_of(core_.state.ports[1].roce, [&](const RoceAddress& own) {
    return own.mac == link.destination && !own.is_empty();
  });
}

// A plain frame is RoCE after all if it comes from outside the model, or from a raw packet QP.
void Adapter::receive_roce_frame(const Packet& frame) {
  if (roce_version_of(*FrameLayers::of(frame.payload)) == RoceVersion::kNone ||
      !takes_as_roce(*frame.ethernet, nullptr)) {
    return receive_frame(frame);
  }
  const Result<Packet> packet = decode_roce(frame.payload);
  if (!packet) {
    const std::string& cause = packet.error().message;
    if (std::exchange(last_bad_frame_, cause) != cause)
      core_.explain(fmt::format("a frame from {} was dropped: {}",
                                ib::to_string(frame.ethernet->source), cause));
    return;
  }
  takes_as_roce(*packet->ethernet, &packet->grh->destination) ? receive(1, *packet)
                                                              : receive_frame(frame);
}

void Adapter::receive_frame(const Packet& packet) { nic_.receive(encode_frame(packet)); }

void Adapter::receive_for_group(u8 port, const Packet& packet) {
  const auto group = packet.grh ? core_.groups.find(packet.grh->destination) : core_.groups.end();
  if (group == core_.groups.end() || packet.dest_qp != kMulticastQp) return;
  const PortState& ours = core_.state.ports[port];
  const bool from_here =
      packet.ethernet
          ? std::ranges::count(ours.roce, packet.ethernet->source, &RoceAddress::mac) != 0
          : raw(packet.slid) >> ours.lmc == raw(ours.lid) >> ours.lmc;
  for (const u32 member : group->second) {
    Qp& qp = core_.state.qps[member];
    if (qp.config.block_own_multicast && from_here && raw(packet.source_qp) == member) continue;
    if (qp.attributes.port == port) receiver_.receive(qp, port, packet);
  }
}

void Adapter::receive_for_qp(u8 port, const Packet& packet) {
  u32 number = raw(packet.dest_qp);
  // QP0 takes nothing but VL 15, which reaches nothing else.
  if ((number == 0) != (packet.vl == kManagementVl)) return;
  if (number == 1 && requires_grh_ && !packet.grh)
    return core_.explain("a MAD was dropped: the port requires a GRH");
  const bool special = number <= 1;
  if (special) number = special_qps_[port][number];
  if (!qps_.in_use(number) || core_.state.qps[number].config.service == Service::kRaw ||
      special != (special_slot(core_.state.qps[number]) != nullptr)) {
    if (special || reliable(packet.transport)) return;
    return core_.explain(fmt::format("a message was dropped: there is no QP {:#x}", number));
  }
  Qp& qp = core_.state.qps[number];
  if (packet.transport == Transport::kDc && !dc_targets_.receive(qp, port, packet)) return;
  if (qp.attributes.migration != Migration::kMigrated && !supervisor_.follow_peer(qp, port, packet))
    return;
  if (!is_response(packet.kind)) return receiver_.receive(qp, port, packet);
  if (packet.transport == transport_of(qp.config.service) &&
      (!packet.ethernet ||
       is_addressed_to(core_.state.ports[port], qp, *packet.grh, *packet.ethernet))) {
    supervisor_.receive_response(qp, packet);
  }
}

}  // namespace uhca::model
