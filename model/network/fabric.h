// A subnet of switches, cables and host ports, each node with its own management agents.
#pragma once

#include "model/network/agents/agents.h"
#include "model/network/agents/static_manager.h"

namespace uhca::model {

struct PortStatus {
  ib::PortState state = ib::PortState::kDown;
  ib::PhysicalState physical_state = ib::PhysicalState::kPolling;
  Lid lid{};  // Every port of a switch reports these four from port 0.
  u8 lmc = 0;
  Lid sm_lid{};
  bool is_sm = false;
  LinkRate rate;  // It holds only while the link is up.
  std::optional<CableFault> fault;
  PortCounters counters;  // They lack the clean traffic since anyone last called counters().
};

// A Fabric lives in the daemon, on the event loop's thread.
class Fabric {
 public:
  // Cabled ports start in Init, with no LIDs and no routes. On Ethernet they are active.
  Fabric(EventLoop& loop, Topology topology)
      : loop_(loop), subnet_(std::move(topology), [this](PortId port) { link_changed(port); }) {
    traps_.mute(is_ethernet());
  }

  // The topology has the names, GUIDs and cables, and finds nodes and ports by name.
  const Topology& topology() const { return subnet_.topology(); }
  bool is_ethernet() const { return topology().is_ethernet; }
  PortStatus status(PortId id) const;
  const Subnet& subnet() const { return subnet_; }

  // Acts as `--sm static`: assigns LIDs and shortest routes, floods multicast along a tree and
  // activates the ports, now and after each link change, until a real subnet manager sets IsSM.
  Result<> manage_statically();
  bool managed_statically() const { return static_manager_.has_value(); }

  // The fabric calls back when a MAD that only software can answer, such as a connection request,
  // reaches a host with no Endpoint. If the callback attaches one, that receives the MAD.
  void on_unattended_host(std::function<void(NodeId)> callback) {
    agents_.on_unattended_host = std::move(callback);
  }

  // These three act on the cable at `port`, and so on both its ends. They fail if it has none. A
  // link comes up no wider and no faster than the `limit` with which it was last plugged in.
  Result<> plug(PortId port, bool plugged, std::optional<LinkRate> limit = {});
  Result<> remove_cable(PortId port);
  Result<> set_fault(PortId port, const std::optional<CableFault>& fault);
  // The ports must be different, and free.
  void add_cable(PortId a, PortId b, std::optional<LinkRate> limit = {}) {
    subnet_.connect(a, b, limit);
  }

  // A node stays off for as long as its baseboard has an outage.
  void set_power(NodeId node, bool on);
  // The node's agent then tells of new alarms, and may cut the power.
  void change_baseboard(NodeId node, const std::function<void(Baseboard&)>& change);
  // Sets a counter, and those that must add up with it.
  void set_counter(PortId port, Counter counter, u64 value);

  // Writes every packet, as it enters the fabric, to a pcap file. The file is whole whenever the
  // loop sleeps. stop_capture() reports a write that failed on the way.
  Result<> start_capture(const std::string& path) { return transit_.start_capture(path); }
  Result<> stop_capture() { return transit_.stop_capture(); }
  bool capturing() const { return transit_.capturing(); }

  // Sends what leaves by `port` to `cable`, in place of the port's peer. A null cable undoes that.
  void lead_out(PortId port, RemoteCable* cable);
  // Delivers a frame from such a cable to `port`, which counts and drops a damaged one.
  void lead_in(PortId port, ConstBytes frame) { transit_.lead_in(port, frame); }
  // The two ends of such a cable tell each other their offers. A silent end offers nothing.
  LinkOffer offer(PortId id) const;
  void set_far_end(PortId id, const LinkOffer& offer);
  // Gives the frames that reach a host's Ethernet port to `foreign`, until that is null again.
  void replace_adapter(PortId port, RemoteCable* foreign);

  // Adapters and their firmware call the rest.

  // A null endpoint detaches.
  void attach(Function function, Endpoint* endpoint) {
    subnet_[function.node].endpoints.at(function.index) = endpoint;
  }
  void observe(PathObserver* observer) { subnet_.observe(observer); }
  std::string name(NodeId node) const { return topology()[node].name; }
  HostPort host_port(PortId id) const;
  // These two are what a driver sets on an Ethernet port. The limit is at most kLongestFrame.
  void set_frame_limit(PortId id, u16 bytes);
  void set_enabled(PortId id, bool enabled);

  // Carries a packet hop by hop, by the tables, and counts it. One for the port's own LID or MAC
  // loops back, and so does a copy of a multicast packet, unless it is a plain frame.
  void transmit(PortId from, Packet packet) { transit_.send(from, std::move(packet)); }

  // Says whether so many packets are on their way that a sender whom no ACK paces should wait.
  bool congested() const;

  // Finds a flow's path by following the tables, and changes nothing.
  Path trace(const Flow& flow) const;
  Tree trace_group(const Flow& flow) const;  // The flow is InfiniBand's.
  const Routing& routing() const { return transit_.routing(); }
  // Counts traffic at both ends of each cable of a Path.
  void account(const Path& path, Traffic traffic);
  // Counts a packet that the adapter refused, and raises the trap.
  void report(PortId port, Violation violation, const Packet& packet) {
    agents_.report(port, violation, packet);
  }

  // Has the port's agents answer a MAD in place, for MAD_IFC. Returns false if they give no reply.
  bool local_mad(PortId port, Bytes mad, const LocalMadOptions& options) {
    return agents_.answer(port, mad, options);
  }
  // Writes the PCAP register. Only the bits that belong to software change, such as IsSM.
  void set_capability_mask(PortId port, u32 mask);
  // Sets the NodeDescription that SMPs read, and tells the manager. The node keeps its name.
  void set_description(NodeId id, std::string_view description);
  // Reads one of the registers that the node also serves in band.
  ib::RegisterStatus read_register(NodeId node, u16 id, Bytes contents);
  // Reads the counters behind the PPCNT register and QUERY_VPORT_COUNTER.
  PortCounters counters(PortId port);

 private:
  Result<PortId> peer_of(PortId port) const;
  void dismiss_static_manager();
  void link_changed(PortId port);

  EventLoop& loop_;
  Subnet subnet_;
  Agents agents_{subnet_, transit_, traps_, baseboard_};
  std::vector<const RemoteCable*> remote_cables_;
  Transit transit_{loop_, subnet_, agents_};
  Traps traps_{loop_, subnet_, transit_};
  BaseboardAgent baseboard_{loop_, subnet_, traps_,
                            [this](NodeId node, bool on) { set_power(node, on); }};
  std::optional<StaticManager> static_manager_;
  EventLoop::Handle sweep_;
};

}  // namespace uhca::model
