#include "model/network/switching/subnet.h"

namespace uhca::model {
namespace {

constexpr u32 kSwitchCapabilities = ib::kHasTraps | ib::kHasSlMapping | ib::kHasSystemImageGuid |
                                    ib::kHasExtendedSpeeds | ib::kHasCapabilityMask2;
constexpr u32 kHostCapabilities = kSwitchCapabilities | ib::kHasConnectionManager |
                                  ib::kHasCapabilityNotice | ib::kHasClientReregistration;

Node make_node(const TopologyNode& plan) {
  Node node{.is_switch = plan.kind == NodeKind::kSwitch, .description = plan.name};
  node.ports.resize(plan.ports.size());
  for (size_t number = 0; number < plan.ports.size(); ++number) {
    Port& port = node.ports[number];
    port.peer = plan.ports[number].peer;
    port.disabled = plan.elsewhere;  // Another machine's port is down until we hear from it.
    port.rate = plan.ports[number].rate;
    port.supported = port.enabled = modes_up_to(port.rate);
    if (node.is_switch != (number == 0)) continue;
    port.end = std::make_unique<EndPort>();
    port.end->capabilities = node.is_switch ? kSwitchCapabilities : kHostCapabilities;
    port.end->guids[0] = plan.ports[number].guid;
  }
  if (node.is_switch) node.ports[0].state = ib::PortState::kActive;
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
      port.state = ib::PortState::kInit;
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
  const auto rate = negotiate(near.enabled, far.enabled);
  if (rate) near.rate = far.rate = *rate;
  return rate.has_value();
}

void Subnet::retrain(PortId id) {
  Port& near = (*this)[id];
  if (!near.peer) return;
  const auto move_both_ends = [&](ib::PortState state) {
    for (const PortId side : {id, *near.peer}) {
      if (state == ib::PortState::kDown) ++(*this)[side].counters[Counter::kLinkDowned];
      (*this)[side.node].port_state_change = true;
      set_state(side, state);
      link_changed_(side);
    }
  };
  if (near.link_up()) move_both_ends(ib::PortState::kDown);
  if (agree_on_rate(near)) move_both_ends(ib::PortState::kInit);
  if (near.remote == nullptr) return;
  ++near.trainings;
  near.remote->offer_changed();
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
