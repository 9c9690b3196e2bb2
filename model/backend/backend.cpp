// The daemon and the command line link this half of the model's back end.
#include "software/backend.h"

#include "ib/gid.h"
#include "model/backend/changes.h"
#include "model/backend/describe.h"
#include "model/backend/host_subnets.h"
#include "model/backend/managers.h"
#include "model/backend/placement.h"
#include "model/network/dpdk/ethdev.h"
#include "model/network/reach.h"
#include "model/network/remote/guest_port.h"
#include "model/network/remote/outside.h"
#include "model/network/remote/tunnel.h"
#include "model/network/remote/uplink.h"
#include "model/pci/pci_card.h"

namespace uhca::model {
namespace {

static_assert(software::kGuestPciSlot == kGuestPciSlot && ipc::kLongestDelay == kLongestDelay);

class HostCard final : public software::Card {
 public:
  HostCard(EventLoop& loop, std::unique_ptr<model::Card> card, software::Explain explain)
      : loop_(loop), explain_(std::move(explain)), card_(std::move(card)) {
    card_->on_refusal(explain_);
  }

  Result<std::unique_ptr<hw::OwnerBus>> open_bus() override { return card_->open_bus(); }
  status::Counts count_objects() const override { return card_->count_objects(); }

  Result<> serve_guest(Fd proxy, Fd qtest, Trace trace) override {
    slot_.emplace(loop_, *card_, std::move(proxy), std::move(qtest));
    card_->on_command(std::move(trace));
    return slot_->start([this](const Error& error) { explain_(error.message); });
  }

 private:
  EventLoop& loop_;
  software::Explain explain_;
  std::unique_ptr<model::Card> card_;
  std::optional<PciCard> slot_;
};

class Backend final : public software::Backend {
 public:
  Backend(EventLoop& loop, Topology topology, std::vector<software::Host> hosts,
          const Quirks& quirks, std::vector<PortId> sm_ports)
      : loop_(loop),
        quirks_(quirks),
        sm_ports_(std::move(sm_ports)),
        routed_(topology),
        hosts_(std::move(hosts)),
        fabric_(loop, std::move(topology)) {}

  Result<> start(const software::Options& options, const software::Listeners& listeners) {
    machine_ = TRY(Machine::create(loop_, fabric_, quirks_.generation.clock_khz));
    machine_->on_explanation([this, tell = listeners.refused](NodeId node, std::string_view cause) {
      tell(fabric_.name(node), cause);
    });
    fabric_.on_unattended_host([tell = listeners.unattended](NodeId host) { tell(raw(host)); });
    if (options.dpdk.empty()) return {};
    auto ethernet = TRY(open_ethdev(options.library_directory, {options.dpdk, options.dpdk_eal,
                                                                options.dpdk_mtu, is_ethernet()}));
    if (is_ethernet()) {
      uplink_.emplace(loop_, fabric_, std::move(ethernet), listeners.cable_failed);
    } else {
      tunnel_.emplace(loop_, fabric_, std::move(ethernet), listeners.cable_failed);
    }
    return {};
  }

  u32 node_count() const override { return fabric_.topology().nodes.size(); }
  std::span<const software::Host> hosts() const override { return hosts_; }

  Result<u32> find_node(std::string_view name) const override {
    const Topology& topology = fabric_.topology();
    return raw(name.empty() ? topology.first_host() : TRY(topology.find_node(name)));
  }

  bool is_ethernet() const override { return fabric_.is_ethernet(); }
  bool has_uplink() const override { return uplink_.has_value(); }

  Result<std::unique_ptr<software::Card>> make_card(u32 node, u8 function,
                                                    software::Explain explain) override {
    auto card = TRY(Card::create(loop_, *machine_, fabric_, {NodeId{node}, function}, quirks_));
    return std::make_unique<HostCard>(loop_, std::move(card), std::move(explain));
  }

  Result<std::shared_ptr<void>> serve_guest_port(u32 node, u8 port, Fd frames) override {
    return TRY(GuestPort::open(loop_, fabric_, {NodeId{node}, port}, std::move(frames)));
  }

  Result<> manage_statically() override { return fabric_.manage_statically(); }
  bool managed_statically() const override { return fabric_.managed_statically(); }

  std::vector<software::ManagerPlace> place_managers(
      const software::HostFilter& is_free) const override {
    return model::place_managers(fabric_.topology(), routed_, sm_ports_, is_free);
  }

  ipc::Progress progress(std::span<const software::ManagerPlace> places) const override {
    std::vector<PortId> masters;
    for (const software::ManagerPlace& place : places) {
      if (!place.stands_by) masters.push_back({NodeId{place.node}, place.port});
    }
    const BringUp state = bring_up(fabric_.subnet(), masters);
    return {u32(state.active), u32(state.total), u32(state.nodes_seen)};
  }

  Gid gid_of(u32 node, u8 port) const override {
    return fabric_.host_port({NodeId{node}, port}).gids[0];
  }

  Result<software::Way> find_way(const Gid& from, const Gid& to, u8 sl, u16 pkey) const override {
    const Routing& routing = fabric_.routing();
    const auto source = routing.owner_of(from);
    const auto destination = routing.owner_of(to);
    if (!source || !destination)
      return fail(EINVAL, "no port has the GID {}", ib::to_string(source ? to : from));
    const EndPort& near = fabric_.subnet().end(*source);
    const bool is_routed = is_beyond(near.gid_prefix, to);
    const auto first = is_routed ? routing.router_towards(*source, to) : destination;
    const std::string name = fabric_.name(destination->node);
    if (!first) return fail(EINVAL, "no path to {}: no router leads to its subnet", name);

    Flow flow{*source, near.lid, fabric_.subnet().end(*first).lid, sl, pkey};
    if (is_routed) flow.grh = {.source = from, .destination = to, .hop_limit = kMostRouterHops};
    const Path path = fabric_.trace(flow);
    if (!path.obstacle.empty()) return fail(EINVAL, "no path to {}: {}", name, path.obstacle);
    return software::Way{flow.slid, flow.dlid, is_routed ? kMostRouterHops : u8{0}, path.mtu};
  }

  Result<> change_links(const ipc::LinkRequest& change, std::string_view names) override {
    return model::change_links(fabric_, change, names);
  }
  Result<std::string> change_nodes(const ipc::NodeRequest& change,
                                   std::string_view names) override {
    return model::change_nodes(fabric_, change, names);
  }
  Result<ipc::Part> find_part(std::string_view name) const override {
    const PortId part = TRY(model::find_part(fabric_.topology(), name));
    return ipc::Part{raw(part.node), part.number};
  }
  ConstBytes forwarding_table(u32 node) const override {
    const Node& a_switch = fabric_.subnet()[NodeId{node}];
    const ConstBytes written = a_switch.linear;
    return written.first(std::min<size_t>(written.size(), a_switch.linear_top + 1));
  }

  Result<> start_capture(const std::string& path) override { return fabric_.start_capture(path); }
  Result<> stop_capture() override { return fabric_.stop_capture(); }
  bool is_capturing() const override { return fabric_.capturing(); }

  // Reading the counters of any one port brings those of all ports up to date.
  void collect_traffic() override { fabric_.counters({fabric_.topology().first_host(), 1}); }
  status::Node describe(u32 node) const override { return describe_node(fabric_, NodeId{node}); }
  std::vector<status::SubnetManager> find_subnet_managers() const override {
    return model::find_subnet_managers(fabric_);
  }

 private:
  EventLoop& loop_;
  Quirks quirks_;
  std::vector<PortId> sm_ports_;  // --sm-node has named these.
  RoutedSubnets routed_;
  std::vector<software::Host> hosts_;
  // The rest use the fabric, so they come after it and are destroyed first.
  Fabric fabric_;
  std::unique_ptr<Machine> machine_;
  std::optional<Tunnel> tunnel_;
  std::optional<Uplink> uplink_;
};

}  // namespace
}  // namespace uhca::model

namespace uhca::software {

Result<bool> implies_ethernet(std::string_view quirks) {
  const model::Quirks parsed = TRY(model::Quirks::parse(quirks));
  return parsed.ethernet || parsed.generation.ethernet_only;
}

Result<Plan> make_plan(const Options& options) {
  model::Topology topology =
      TRY(model::load_topology(options.topology, {options.keep_lids, options.warn}));
  if (!options.local.empty()) TRY(topology.keep_here(options.local));
  model::Quirks quirks = TRY(model::Quirks::parse(options.quirks));
  quirks.ethernet =
      options.link_layer == ib::LinkLayer::kEthernet || TRY(implies_ethernet(options.quirks));
  if (quirks.ethernet) topology.make_ethernet();
  // The outside is no host, and the cables that make way for it change no host's addresses.
  std::vector<Host> hosts = model::list_hosts(topology, options.routes_ip);
  if (topology.is_ethernet && !options.dpdk.empty())
    TRY(model::add_outside(topology, options.warn));
  const auto sm_ports = TRY(model::find_manager_ports(topology, options.sm_nodes));
  if (!topology.is_ethernet) TRY(model::check_management(topology, sm_ports, options));
  TRY(options.use_hosts([&](std::string_view name) -> Result<u32> {
    const model::NodeId id = TRY(topology.find_node(name));
    if (topology[id].runs_programs()) return raw(id);
    return fail(EINVAL, "\"{}\" is not a host, so it has no driver: name a host", name);
  }));
  return
      [options, quirks, sm_ports, topology = std::move(topology), hosts = std::move(hosts)](
          EventLoop& loop, const Listeners& listeners) mutable -> Result<std::unique_ptr<Backend>> {
        auto backend = std::make_unique<model::Backend>(loop, std::move(topology), std::move(hosts),
                                                        quirks, sm_ports);
        TRY(backend->start(options, listeners));
        return backend;
      };
}

}  // namespace uhca::software
