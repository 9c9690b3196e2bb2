#include "model/network/fabric.h"

#include <algorithm>

#include "base/byte_order.h"
#include "model/network/agents/agents.h"
#include "model/network/agents/static_manager.h"

namespace uhca::model {
namespace {

// Software may change IsSM, and the bits that announce its services: CM, SNMP, device management,
// vendor classes and boot management.
constexpr u32 kSoftwareCapabilities = ib::kIsSm | 0x009b'0000;

class SoftwareFabric final : public Fabric {
 public:
  SoftwareFabric(EventLoop& loop, Topology topology)
      : loop_(loop), subnet_(std::move(topology), [this](PortId port) { link_changed(port); }) {}

  void attach(NodeId host, Endpoint* endpoint) override { subnet_[host].endpoint = endpoint; }
  void observe(PathObserver* observer) override { subnet_.observe(observer); }
  const Topology& topology() const override { return subnet_.topology(); }
  std::string name(NodeId node) const override { return topology()[node].name; }

  HostIdentity identity(NodeId host) const override {
    const TopologyNode& plan = topology()[host];
    return {plan.guid, plan.system_image_guid, plan.port_count()};
  }

  HostPort host_port(PortId id) const override {
    const Port& port = subnet_[id];
    const EndPort& end = subnet_.end(id);
    HostPort view{
        .state = raw(port.state), .lmc = end.lmc, .mtu = port.neighbor_mtu, .lid = end.lid};
    std::ranges::copy(port.pkeys, view.pkeys.begin());
    for (size_t i = 0; i < kHostGids; ++i) {
      if (end.guids[i] == Guid{}) continue;
      store_be<u64>(view.gids[i].data(), end.gid_prefix);
      store_be<u64>(&view.gids[i][8], raw(end.guids[i]));
    }
    return view;
  }

  PortStatus status(PortId id) const override {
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

  // A subnet manager runs on its host's first port with a link, and no host passes SMPs on.
  BringUp bring_up(NodeId from) const override {
    BringUp progress;
    std::vector<bool> seen(subnet_.nodes().size());
    std::vector<PortId> exits;
    const auto visit = [&](NodeId id) {
      if (seen[raw(id)] || topology()[id].elsewhere) return;
      seen[raw(id)] = true;
      const Node& node = subnet_[id];
      ++progress.nodes;
      progress.nodes_seen += node.discovered ? 1 : 0;
      for (u8 number = 1; number <= node.port_count(); ++number) {
        const bool onward = node.is_switch || exits.empty();
        if (onward && node.ports[number].link_up()) exits.push_back({id, number});
      }
    };
    const auto count = [&](PortId id) {
      ++progress.total;
      progress.active += subnet_[id].state == ib::PortState::kActive ? 1 : 0;
    };
    visit(from);
    for (size_t i = 0; i < exits.size(); ++i) {
      const PortId peer = *subnet_[exits[i]].peer;
      count(exits[i]);
      if (!subnet_[peer.node].is_switch && peer != exits[0]) count(peer);
      visit(peer.node);
    }
    return progress;
  }

  void transmit(PortId from, Packet packet) override { transit_.send(from, std::move(packet)); }

  bool congested() const override {
    constexpr size_t kBacklog = 256;
    const auto backed_up = [](const RemoteCable* cable) {
      return cable->packets_waiting() >= kBacklog;
    };
    return transit_.has_full_turn() || transit_.packets_held() >= kBacklog ||
           std::ranges::any_of(remote_cables_, backed_up);
  }

  Path trace(const Flow& flow) const override {
    Path path = trace_path(subnet_, flow);
    if (transit_.capturing()) path.clean = false;
    return path;
  }

  void account(std::span<const PortId> exits, Traffic traffic) override {
    for (const PortId exit : exits) {
      count_sent(subnet_[exit], traffic, false);
      count_received(subnet_[*subnet_[exit].peer], traffic, false);
    }
  }

  PortCounters counters(PortId port) override {
    subnet_.collect_traffic();
    return subnet_[port].counters;
  }

  void report(PortId port, Violation violation, const Packet& packet) override {
    agents_.report(port, violation, packet);
  }

  bool local_mad(PortId port, Bytes mad, const LocalMadOptions& options) override {
    return agents_.answer(port, mad, options);
  }

  void set_capability_mask(PortId port, u32 mask) override {
    u32& capabilities = subnet_.end(port).capabilities;
    const u32 changed = (capabilities ^ mask) & kSoftwareCapabilities;
    if (changed == 0) return;
    capabilities ^= changed;
    traps_.capabilities_changed(port);
    if (static_ && (capabilities & ib::kIsSm) != 0) {
      set_static(false);
      stop_flooding(subnet_);
    }
  }

  void set_description(NodeId host, std::string_view description) override {
    subnet_[host].description = description;
  }

  bool managed_statically() const override { return static_; }

  Result<> manage_statically() override {
    TRY(assign_lids(subnet_));
    route_and_activate(subnet_);
    set_static(true);
    return {};
  }

  void on_unattended_host(std::function<void(NodeId)> callback) override {
    agents_.on_unattended_host = std::move(callback);
  }

  Result<> plug(PortId port, bool plugged) override {
    const PortId peer = TRY(peer_of(port));
    if (subnet_[port].plugged == plugged) return {};
    subnet_[port].plugged = subnet_[peer].plugged = plugged;
    subnet_.retrain(port);
    return {};
  }

  Result<> set_fault(PortId port, const std::optional<CableFault>& fault) override {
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

  Result<> start_capture(const std::string& path) override { return transit_.start_capture(path); }
  Result<> stop_capture() override { return transit_.stop_capture(); }

  void lead_out(PortId port, RemoteCable* cable) override {
    std::erase(remote_cables_, std::exchange(subnet_[port].remote, cable));
    if (cable != nullptr) remote_cables_.push_back(cable);
    subnet_.paths_changed();
  }

  void lead_in(PortId port, ConstBytes frame) override { transit_.lead_in(port, frame); }

  LinkOffer offer(PortId id) const override {
    const Port& port = subnet_[id];
    return {port.plugged && !port.disabled, port.enabled, port.trainings};
  }

  // The peer runs on another machine, so its Port here records what that machine offers.
  void set_far_end(PortId id, const LinkOffer& offer) override {
    const PortId peer = *subnet_[id].peer;
    Port& far = subnet_[peer];
    const bool changed = far.disabled == offer.willing || far.trainings != offer.trainings;
    far.disabled = !offer.willing;
    far.enabled = offer.modes;
    far.trainings = offer.trainings;
    if (changed) subnet_.retrain(peer);
  }

 private:
  Result<PortId> peer_of(PortId port) const {
    if (!subnet_[port].peer) return fail(ENOLINK, "{} has no cable", subnet_.describe(port));
    return *subnet_[port].peer;
  }

  void set_static(bool on) {
    static_ = on;
    traps_.mute(on);
    sweep_.cancel();
  }

  void link_changed(PortId port) {
    if (subnet_[port.node].is_switch) traps_.link_changed(port.node);
    if (static_) sweep_ = loop_.after({}, [this] { route_and_activate(subnet_); });
  }

  EventLoop& loop_;
  Subnet subnet_;
  Agents agents_{subnet_, transit_, traps_};
  std::vector<const RemoteCable*> remote_cables_;
  Transit transit_{loop_, subnet_, agents_};
  Traps traps_{loop_, subnet_, transit_};
  bool static_ = false;
  EventLoop::Handle sweep_;
};

}  // namespace

std::unique_ptr<Fabric> Fabric::create(EventLoop& loop, Topology topology) {
  return std::make_unique<SoftwareFabric>(loop, std::move(topology));
}

}  // namespace uhca::model
