// A subnet of switches, cables and host ports, each node with its own management agents.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/event_loop.h"
#include "ib/subnet.h"
#include "model/network/links/fault.h"
#include "model/network/links/remote_cable.h"
#include "model/network/switching/network.h"
#include "model/network/topology/topology.h"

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

// This says how far a subnet manager has come with the cabled ports that it can reach.
struct BringUp {
  size_t active = 0;
  size_t total = 0;
  size_t nodes_seen = 0;  // This many nodes have answered a NodeInfo query.
  size_t nodes = 0;

  bool done() const { return active == total; }
};

class Fabric : public Network {
 public:
  // Cabled ports start in Init, with no LIDs and no routes.
  static std::unique_ptr<Fabric> create(EventLoop& loop, Topology topology);

  // The topology has the names, GUIDs and cables, and finds nodes and ports by name.
  virtual const Topology& topology() const = 0;
  virtual PortStatus status(PortId port) const = 0;
  virtual BringUp bring_up(NodeId from) const = 0;

  // Acts as `--sm static`: assigns LIDs and shortest routes, floods multicast along a tree and
  // activates the ports, now and after each link change, until a real subnet manager sets IsSM.
  virtual Result<> manage_statically() = 0;
  virtual bool managed_statically() const = 0;

  // The fabric calls back when a MAD that only software can answer, such as a connection request,
  // reaches a host with no Endpoint. If the callback attaches one, that receives the MAD.
  virtual void on_unattended_host(std::function<void(NodeId)> callback) = 0;

  // These two act on the cable at `port`, and so on both its ends. They fail if it has none.
  virtual Result<> plug(PortId port, bool plugged) = 0;
  virtual Result<> set_fault(PortId port, const std::optional<CableFault>& fault) = 0;

  // Writes every packet, as it enters the fabric, to a pcap file. The file is whole whenever the
  // loop sleeps. stop_capture() reports a write that failed on the way.
  virtual Result<> start_capture(const std::string& path) = 0;
  virtual Result<> stop_capture() = 0;

  // Sends what leaves by `port` to `cable`, in place of the port's peer. A null cable undoes that.
  virtual void lead_out(PortId port, RemoteCable* cable) = 0;
  // Delivers a frame from such a cable to `port`, which counts and drops a damaged one.
  virtual void lead_in(PortId port, ConstBytes frame) = 0;
  // The two ends of such a cable tell each other their offers. A silent end offers nothing.
  virtual LinkOffer offer(PortId port) const = 0;
  virtual void set_far_end(PortId port, const LinkOffer& offer) = 0;
};

}  // namespace uhca::model
