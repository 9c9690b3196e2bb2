// All the nodes, the state of the links between them, and who must hear when either changes.
#pragma once

#include <functional>

#include "model/network/switching/node.h"
#include "model/network/topology/topology.h"

namespace uhca::model {

class Subnet {
 public:
  // `link_changed` is called for each end of a link that has gone down or come up.
  Subnet(Topology topology, std::function<void(PortId)> link_changed);

  const Topology& topology() const { return topology_; }
  Clock::time_point start_time() const { return start_time_; }
  std::span<Node> nodes() { return nodes_; }
  std::span<const Node> nodes() const { return nodes_; }

  Node& operator[](NodeId id) { return nodes_[raw(id)]; }
  const Node& operator[](NodeId id) const { return nodes_[raw(id)]; }
  Port& operator[](PortId id) { return (*this)[id.node].ports[id.number]; }
  const Port& operator[](PortId id) const { return (*this)[id.node].ports[id.number]; }
  EndPort& end(PortId id) const { return (*this)[id.node].end(id.number); }

  // Names a port for a message, as in "leaf3:7".
  std::string describe(PortId id) const;

  // Takes the link down, and brings it up again if the cable and both ports allow.
  void retrain(PortId id);
  void set_state(PortId id, ib::PortState state);

  // These two put a cable between two free ports, and take away one that has been pulled. The
  // topology follows.
  void connect(PortId a, PortId b, std::optional<LinkRate> limit);
  void disconnect(PortId id);
  // The limit holds from the next training. Ports that could not run at it are rebuilt so they can.
  void limit_cable(PortId id, std::optional<LinkRate> limit);
  // A node without power has no links. It loses its counters and all that a manager has written.
  void set_power(NodeId id, bool on);

  void observe(PathObserver* observer) { observer_ = observer; }
  void collect_traffic() const {
    if (observer_ != nullptr) observer_->collect_traffic();
  }
  void paths_changed() const {
    ++changes_;
    if (observer_ != nullptr) observer_->paths_changed();
  }
  void groups_changed() const {
    if (observer_ != nullptr) observer_->groups_changed();
  }
  u64 changes() const { return changes_; }  // This counts the calls of paths_changed().
  // Gives the adapter behind a host's port, or null.
  Endpoint* endpoint(PortId id) const {
    const Node& node = (*this)[id.node];
    return node.is_switch ? nullptr : node.endpoints[topology_.function_of(id).index];
  }
  // These three do nothing for a port with no adapter. The second has it look at its port again.
  void deliver(PortId id, const Packet& packet) const {
    if (Endpoint* adapter = endpoint(id)) adapter->receive(number_in_function(id), packet);
  }
  void port_updated(PortId id) const {
    if (Endpoint* adapter = endpoint(id)) adapter->port_updated(number_in_function(id));
  }
  void port_event(PortId id, PortEvent event) const {
    if (Endpoint* adapter = endpoint(id)) adapter->port_event(number_in_function(id), event);
  }
  u8 number_in_function(PortId id) const { return id.number - topology_.function_of(id).index; }

 private:
  // An Ethernet link needs no subnet manager.
  ib::PortState trained_state() const {
    return topology_.is_ethernet ? ib::PortState::kActive : ib::PortState::kInit;
  }
  bool agree_on_rate(Port& near);
  void set_peer(PortId id, std::optional<PortId> peer);
  void wipe(NodeId id);

  Topology topology_;
  std::vector<Node> nodes_;
  std::function<void(PortId)> link_changed_;
  PathObserver* observer_ = nullptr;
  mutable u64 changes_ = 0;
  Clock::time_point start_time_ = Clock::now();
};

}  // namespace uhca::model
