#include "model/network/fabric.h"

#include <algorithm>

#include "base/byte_order.h"
#include "model/network/agents/registers.h"

namespace uhca::model {
namespace {

// Software may change IsSM, and the bits that announce its services: CM, SNMP, device management,
// vendor classes and boot management.
constexpr u32 kSoftwareCapabilities = ib::kIsSm | 0x009b'0000;

}  // namespace

HostPort Fabric::host_port(PortId id) const {
  const Port& port = subnet_[id];
  const EndPort& end = subnet_.end(id);
  HostPort view{.state = raw(port.state), .lmc = end.lmc, .mtu = port.neighbor_mtu, .lid = end.lid};
  std::ranges::copy(port.pkeys, view.pkeys.begin());
  if (is_ethernet()) {
    view.mtu = port.path_mtu();
    view.gids[0] = link_local_gid(topology()[id.node].ports[id.number].mac);
    return view;
  }
  for (size_t i = 0; i < kHostGids; ++i) {
    if (end.guids[i] == Guid{}) continue;
    store_be<u64>(view.gids[i].data(), end.gid_prefix);
    store_be<u64>(&view.gids[i][8], raw(end.guids[i]));
  }
  return view;
}

void Fabric::set_frame_limit(PortId id, u16 bytes) {
  if (std::exchange(subnet_[id].frame_limit, bytes) == bytes) return;
  subnet_.paths_changed();
  subnet_.port_updated(id);
}

void Fabric::set_enabled(PortId id, bool enabled) {
  if (std::exchange(subnet_[id].disabled, !enabled) == enabled) subnet_.retrain(id);
}

PortStatus Fabric::status(PortId id) const {
  const Port& port = subnet_[id];
  const EndPort& end = subnet_.end(id);
  return {.state = port.state,
          .physical_state = port.physical_state(),
          .lid = end.lid,
          .lmc = end.lmc,
          .sm_lid = end.sm_lid,
          .is_sm = (end.capabilities & ib::kIsSm) != 0,
          .rate = port.rate,
          .fault = port.impairment != nullptr ? port.impairment->fault() : std::nullopt,
          .counters = port.counters};
}

bool Fabric::congested() const {
  constexpr size_t kBacklog = 256;
  const auto backed_up = [](const RemoteCable* cable) {
    return cable->packets_waiting() >= kBacklog;
  };
  return transit_.has_full_turn() || transit_.packets_held() >= kBacklog ||
         std::ranges::any_of(remote_cables_, backed_up);
}

Path Fabric::trace(const Flow& flow) const {
  Path path = flow.ethernet ? transit_.bridging().trace(flow) : routing().trace(flow);
  if (transit_.capturing()) path.clean = false;
  return path;
}

Tree Fabric::trace_group(const Flow& flow) const {
  return transit_.capturing() ? Tree{} : trace_tree(subnet_, flow);
}

void Fabric::account(const Path& path, Traffic traffic) {
  const TrafficKind kind{path.is_multicast, path.sl};
  for (const PortId exit : path.exits) {
    count_sent(subnet_[exit], traffic, kind);
    count_received(subnet_[*subnet_[exit].peer], traffic, kind);
  }
}

PortCounters Fabric::counters(PortId port) {
  subnet_.collect_traffic();
  return subnet_[port].counters;
}

// A card shows all packets as the sum of the unicast and the multicast ones.
void Fabric::set_counter(PortId port, Counter counter, u64 value) {
  using enum Counter;
  subnet_.collect_traffic();
  PortCounters& counters = subnet_[port].counters;
  counters.set(counter, value);
  for (const auto [all, unicast, multicast] :
       {std::array{kXmitPackets, kUnicastXmitPackets, kMulticastXmitPackets},
        std::array{kRcvPackets, kUnicastRcvPackets, kMulticastRcvPackets}}) {
    if (counter == all) {
      counters.set(multicast, std::min(counters[multicast], value));
      counters.set(unicast, value - counters[multicast]);
    } else if (counter == unicast || counter == multicast) {
      counters.set(all, saturating_sum(counters[unicast], counters[multicast]));
    }
  }
}

void Fabric::set_description(NodeId id, std::string_view description) {
  Node& node = subnet_[id];
  if (std::exchange(node.description, description) == description) return;
  for (u8 number = 0; number <= node.port_count(); ++number) {
    const Port& port = node.ports[number];
    if (port.end != nullptr && port.link_up()) traps_.description_changed({id, number});
  }
}

void Fabric::set_capability_mask(PortId port, u32 mask) {
  u32& capabilities = subnet_.end(port).capabilities;
  const u32 changed = (capabilities ^ mask) & kSoftwareCapabilities;
  if (changed == 0) return;
  capabilities ^= changed;
  traps_.capabilities_changed(port);
  if (static_manager_ && (capabilities & ib::kIsSm) != 0) dismiss_static_manager();
}

Result<> Fabric::manage_statically() {
  static_manager_.emplace(TRY(StaticManager::start(subnet_)));
  traps_.mute(true);
  return {};
}

void Fabric::dismiss_static_manager() {
  sweep_.cancel();
  static_manager_->stop_flooding();
  static_manager_.reset();
  traps_.mute(false);
}

void Fabric::set_power(NodeId node, bool on) {
  if (on && subnet_[node].baseboard().outage()) return;
  subnet_.set_power(node, on);
  if (on) return;
  traps_.forget(node);
  baseboard_.forget(node);
}

void Fabric::change_baseboard(NodeId node, const std::function<void(Baseboard&)>& change) {
  change(subnet_[node].edit_baseboard());
  baseboard_.review(node);
}

ib::RegisterStatus Fabric::read_register(NodeId node, u16 id, Bytes contents) {
  return access_baseboard_register({subnet_, node}, id, false, contents);
}

Result<> Fabric::plug(PortId port, bool plugged, std::optional<LinkRate> limit) {
  const PortId peer = TRY(peer_of(port));
  Port& near = subnet_[port];
  if (near.plugged == plugged && near.cable_limit == limit) return {};
  near.plugged = subnet_[peer].plugged = plugged;
  subnet_.limit_cable(port, limit);
  subnet_.retrain(port);
  return {};
}

Result<> Fabric::remove_cable(PortId port) {
  TRY(plug(port, false));
  TRY(set_fault(port, std::nullopt));
  subnet_.disconnect(port);
  return {};
}

Result<> Fabric::set_fault(PortId port, const std::optional<CableFault>& fault) {
  const PortId peer = TRY(peer_of(port));
  if (fault) {
    for (const double p : {fault->drop, fault->corrupt, fault->duplicate, fault->reorder}) {
      if (p >= 0 && p <= 1) continue;
      return fail(EINVAL, "{} is not a probability from 0 to 1", p);
    }
    if (fault->delay < Duration{} || fault->delay > kLongestDelay) {
      return fail(EINVAL, "a delay is at most {} s", kLongestDelay.count());
    }
  }
  transit_.set_fault(port, fault);
  transit_.set_fault(peer, fault);
  return {};
}

void Fabric::lead_out(PortId port, RemoteCable* cable) {
  std::erase(remote_cables_, std::exchange(subnet_[port].remote, cable));
  if (cable != nullptr) remote_cables_.push_back(cable);
  subnet_.paths_changed();
}

void Fabric::replace_adapter(PortId port, RemoteCable* foreign) {
  std::erase(remote_cables_, std::exchange(subnet_[port].foreign_adapter, foreign));
  if (foreign != nullptr) remote_cables_.push_back(foreign);
  subnet_.paths_changed();
}

LinkOffer Fabric::offer(PortId id) const {
  const Port& port = subnet_[id];
  return {port.plugged && !port.disabled && subnet_[id.node].powered, port.enabled, port.trainings};
}

// The peer runs on another machine, so its Port here records what that machine offers.
void Fabric::set_far_end(PortId id, const LinkOffer& offer) {
  const PortId peer = *subnet_[id].peer;
  Port& far = subnet_[peer];
  const bool changed = far.disabled == offer.willing || far.trainings != offer.trainings;
  far.disabled = !offer.willing;
  far.enabled = offer.modes;
  far.trainings = offer.trainings;
  if (changed) subnet_.retrain(peer);
}

Result<PortId> Fabric::peer_of(PortId port) const {
  if (!subnet_[port].peer) return fail(ENOLINK, "{} has no cable", subnet_.describe(port));
  return *subnet_[port].peer;
}

void Fabric::link_changed(PortId port) {
  transit_.lose_held(port);
  if (subnet_[port.node].is_switch) traps_.link_changed(port.node);
  if (static_manager_) sweep_ = loop_.after({}, [this] { static_manager_->sweep(); });
}

}  // namespace uhca::model
