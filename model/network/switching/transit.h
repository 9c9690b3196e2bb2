// Carries packets from port to port, across cables and through switches and routers, and counts
// them.
#pragma once

#include <map>

#include "base/event_loop.h"
#include "model/network/links/capture.h"
#include "model/network/switching/bridging.h"
#include "model/network/switching/routing.h"

namespace uhca::model {

class Transit {
 public:
  class Listener {
   public:
    // An InfiniBand packet has reached a host, or is for a switch itself. send() never calls this
    // directly.
    virtual void arrived(PortId entry, Packet& packet) = 0;
    // A switch's port has kept a packet out of a partition.
    virtual void barred(PortId port, const Packet& packet) = 0;

   protected:
    ~Listener() = default;
  };

  Transit(EventLoop& loop, Subnet& subnet, Listener& listener)
      : loop_(loop), subnet_(subnet), listener_(listener) {}

  // Sends a new packet out by `from`, or by the forwarding tables if that is a switch's port 0.
  void send(PortId from, Packet packet);
  // Does the same for a directed-route SMP that a switch passes on, and leaves it out of captures.
  void relay(PortId from, Packet packet);
  // Takes a frame from a remote cable. A fault set here acts on that cable in both directions.
  void lead_in(PortId entry, ConstBytes frame);

  const Routing& routing() const { return routing_; }
  const Bridging& bridging() const { return bridging_; }
  size_t packets_held() const { return held_.size(); }
  bool has_full_turn() const;  // The next turn of the loop cannot deliver more packets.

  // Degrades or restores what leaves by one port.
  void set_fault(PortId exit, const std::optional<CableFault>& fault);
  // Drops the delayed packets that have left by a port whose link has gone down.
  void lose_held(PortId exit);

  Result<> start_capture(const std::string& path);
  Result<> stop_capture();
  bool capturing() const { return capture_ != nullptr; }

 private:
  struct Located {
    PortId port;
    Packet packet;
    u8 hops = 0;
  };

  std::optional<Packet> check_frame(PortId entry, ConstBytes frame);
  void leave(PortId exit, u8 entry, Packet& packet, u8 hops);
  void impair(PortId exit, Packet& packet, u8 hops);
  void damage(PortId exit, const Packet& packet, u64 bit);
  void hold(PortId exit, Packet packet, u8 hops, Clock::time_point until);
  void release_held();
  void cross(PortId exit, Packet& packet, u8 hops);
  void enter(PortId entry, Packet& packet, u8 hops);
  void forward(PortId entry, Packet& packet, u8 hops);
  // These two say whether an enhanced port 0 lets the packet pass, and count it.
  bool enter_port0(PortId entry, const Packet& packet);
  bool leave_port0(NodeId a_switch, const Packet& packet);
  void replicate(PortId entry, const Packet& packet, u8 hops);
  void bridge(PortId entry, Packet& packet, u8 hops);
  void route(PortId entry, Packet& packet);
  void drop(PortId where, const Drop& reason, const Packet& packet);
  void arrive(PortId entry, Packet packet);
  void deliver_arrivals();
  void forget_idle_impairments();

  EventLoop& loop_;
  Subnet& subnet_;
  Listener& listener_;
  Routing routing_{subnet_};
  Bridging bridging_{subnet_};
  std::unique_ptr<Capture> capture_;
  u64 journey_ = 0;  // It numbers the packets, so that a switch never replicates one twice.
  std::vector<Located> arrivals_;
  std::multimap<Clock::time_point, Located> held_;  // These packets have left their ports.
  std::vector<PortId> restored_;  // Their faults are cleared, but may still hold packets.
  bool delivery_due_ = false;
  EventLoop::Handle delivery_;
  EventLoop::Handle release_;
};

}  // namespace uhca::model
