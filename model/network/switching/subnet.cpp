#include "model/network/switching/subnet.h"

namespace uhca::model {
namespace {

constexpr u32 kSwitchCapabilities = ib::kHasTraps | ib::kHasSlMapping | ib::kHasSystemImageGuid |
                                    ib::kHasExtendedSpeeds | ib::kHasCapabilityMask2;
constexpr u32 kHostCapabilities = kSwitchCapabilities | ib::kHasConnectionManager |
                                  ib::kHasCapabilityNotice | ib::kHasClientReregistration;

// A topology gives no rate for a free port, which is surely built like the node's best.
LinkRate best_cabled_rate(const TopologyNode& plan) {
  std::optional<LinkRate> best;
  for (const TopologyPort& port : plan.ports) {
    if (!port.peer) continue;
    best = {std::max(port.rate.lanes, best.value_or(port.rate).lanes),
            std::max(port.rate.speed, best.value_or(port.rate).speed)};
  }
  return best.value_or(LinkRate{});
}

// Returns a node as it is when it gets power, but with nothing in its ports' Sockets.
Node boot_node(const TopologyNode& plan) {
  Node node{.is_switch = plan.kind == NodeKind::kSwitch, .description = plan.name};
  node.ports.resize(plan.ports.size());
  for (size_t number = 0; number < plan.ports.size(); ++number) {
    Port& port = node.ports[number];
    port.rate = plan.ports[number].rate;
    if (node.is_switch != (number == 0)) continue;
    port.end = std::make_unique<EndPort>();
    port.end->capabilities = node.is_switch ? kSwitchCapabilities : kHostCapabilities;
    port.end->guids[0] = plan.ports[number].guid;
  }
  node.has_enhanced_port0 = node.is_switch && plan.enhanced_port0;
  if (node.is_switch)
    node.ports[0].state = node.has_enhanced_port0 ? ib::PortState::kInit : ib::PortState::kActive;
  return node;
}

Node make_node(const TopologyNode& plan) {
  Node node = boot_node(plan);
  const LinkRate best = best_cabled_rate(plan);
  for (size_t number = 0; number < plan.ports.size(); ++number) {
    const TopologyPort& planned = plan.ports[number];
    Port& port = node.ports[number];
    port.peer = planned.peer;
    port.disabled = plan.elsewhere;  // Another machine's port is down until we hear from it.
    port.supported = port.enabled = modes_up_to(port.peer || number == 0 ? planned.rate : best);
    if (plan.runs_programs() && !plan.elsewhere) port.frame_limit = kUsualFrameLimit;
    if (port.end == nullptr) continue;
    port.end->lid = planned.lid;
    port.end->lmc = planned.lmc;
  }
  return node;
}

}  // namespace

Subnet::Subnet(Topology topology, std::function<void(PortId)> link_changed)
    : topology_(std::move(topology)), link_changed_(std::move(link_changed)) {
  nodes_.reserve(topology_.nodes.size());
  for (const TopologyNode& plan : topology_.nodes) nodes_.push_back(make_node(plan));
  for (Node& node : nodes_) {
    for (Port& port : node.ports) {
      if (!agree_on_rate(port)) continue;
      port.state = trained_state();
      node.port_state_change = true;
    }
  }
}

std::string Subnet::describe(PortId id) const {
  return fmt::format("{}:{}", topology_[id.node].name, id.number);
}

bool Subnet::agree_on_rate(Port& near) {
  if (!near.peer) return false;
  Port& far = (*this)[*near.peer];
  if (!near.plugged || near.disabled || far.disabled) return false;
  if (!(*this)[near.peer->node].powered || !(*this)[far.peer->node].powered) return false;
  const auto rate = negotiate(near.enabled, far.enabled, near.cable_limit);
  if (rate) near.rate = far.rate = *rate;
  return rate.has_value();
}

void Subnet::retrain(PortId id) {
  Port& near = (*this)[id];
  if (!near.peer) return;
  const auto move_both_ends = [&](ib::PortState state) {
    for (const PortId side : {id, *near.peer}) {
      if (state == ib::PortState::kDown) (*this)[side].counters.add(Counter::kLinkDowned);
      (*this)[side.node].port_state_change = true;
      set_state(side, state);
      link_changed_(side);
    }
  };
  if (near.link_up()) move_both_ends(ib::PortState::kDown);
  if (agree_on_rate(near)) move_both_ends(trained_state());
  if (near.remote == nullptr) return;
  ++near.trainings;
  near.remote->offer_changed();
}

void Subnet::connect(PortId a, PortId b, std::optional<LinkRate> limit) {
  set_peer(a, b);
  set_peer(b, a);
  limit_cable(a, limit);
  retrain(a);
}

void Subnet::limit_cable(PortId id, std::optional<LinkRate> limit) {
  for (const PortId side : {id, *(*this)[id].peer}) {
    Port& port = (*this)[side];
    port.cable_limit = limit;
    if (limit && negotiate(port.supported, port.supported, limit) != limit)
      port.enabled = port.supported = port.supported | modes_up_to(*limit);
  }
}

void Subnet::disconnect(PortId id) {
  const PortId peer = *(*this)[id].peer;
  for (const PortId side : {id, peer}) set_peer(side, std::nullopt);
}

void Subnet::set_peer(PortId id, std::optional<PortId> peer) {
  (*this)[id].peer = topology_.nodes[raw(id.node)].ports[id.number].peer = peer;
  (*this)[id].plugged = true;
}

void Subnet::set_power(NodeId id, bool on) {
  Node& node = (*this)[id];
  if (std::exchange(node.powered, on) == on) return;
  for (u8 number = 1; number <= node.port_count(); ++number) retrain({id, number});
  if (!on) return wipe(id);
  Baseboard& board = node.edit_baseboard();
  board.powered_at = Clock::now();
  board.shut_down_by.reset();
  board.memory.highest = kUntouchedBaseboard.memory.highest;
}

void Subnet::wipe(NodeId id) {
  Node& node = (*this)[id];
  Node old = std::exchange(node, boot_node(topology_[id]));
  node.powered = old.powered;
  node.endpoints = old.endpoints;
  node.description = std::move(old.description);
  node.own_baseboard = std::move(old.own_baseboard);
  if (node.own_baseboard) node.own_baseboard->memory = {};
  for (size_t number = 0; number < node.ports.size(); ++number) {
    Port& port = node.ports[number];
    static_cast<Socket&>(port) = std::move(static_cast<Socket&>(old.ports[number]));
    port.enabled = port.supported;
  }
  // A host's programs run on, so their capabilities stay, and they must hear of all that is lost.
  for (u8 number = 1; !node.is_switch && number <= node.port_count(); ++number) {
    const EndPort& before = old.end(number);
    EndPort& end = node.end(number);
    end.capabilities = before.capabilities;
    port_updated({id, number});
    if (before.lid != Lid{}) port_event({id, number}, PortEvent::kLidChanged);
    if (before.guids != end.guids || before.gid_prefix != end.gid_prefix) {
      port_event({id, number}, PortEvent::kGuidsChanged);
    }
    if (old.ports[number].pkeys != node.ports[number].pkeys) {
      port_event({id, number}, PortEvent::kPkeysChanged);
    }
  }
  paths_changed();
}

void Subnet::set_state(PortId id, ib::PortState state) {
  if (std::exchange((*this)[id].state, state) == state) return;
  paths_changed();
  port_updated(id);
  if (state == ib::PortState::kDown) port_event(id, PortEvent::kDown);
  if (state == ib::PortState::kInit) port_event(id, PortEvent::kInitialized);
  if (state == ib::PortState::kActive) port_event(id, PortEvent::kActive);
}

}  // namespace uhca::model
