// Carries packets from port to port, across cables and through switches, and counts them.
#pragma once

#include <map>

#include "base/event_loop.h"
#include "model/network/links/capture.h"
#include "model/network/switching/forwarding.h"

namespace uhca::model {

class Transit {
 public:
  class Listener {
   public:
    // A packet has reached a host, or is for a switch itself. Never called from inside send().
    virtual void arrived(PortId entry, Packet& packet) = 0;
    // A switch's port has kept a packet out of a partition.
    virtual void barred(PortId port, const Packet& packet) = 0;

   protected:
    ~Listener() = default;
  };

  Transit(EventLoop& loop, Subnet& subnet, Listener& listener)
      : loop_(loop), subnet_(subnet), listener_(listener) {}

  // A new packet. From a switch's port 0 it follows the tables; any other port it leaves by.
  void send(PortId from, Packet packet);
  // The same for a directed-route SMP that a switch passes on, and which is captured already.
  void relay(PortId from, Packet packet);
  // From a remote cable, whose fault applies here in both directions.
  void lead_in(PortId entry, ConstBytes frame);

  // Degrades or restores what leaves by one port.
  void set_fault(PortId exit, const std::optional<CableFault>& fault);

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
  void replicate(PortId entry, const Packet& packet, u8 hops);
  void drop(PortId where, const Drop& reason, const Packet& packet);
  void arrive(PortId entry, Packet packet);
  void deliver_arrivals();
  void forget_idle_impairments();

  EventLoop& loop_;
  Subnet& subnet_;
  Listener& listener_;
  std::unique_ptr<Capture> capture_;
  u64 journey_ = 0;  // counts the packets set moving, so that a switch knows one it has replicated
  std::vector<Located> arrivals_;
  std::multimap<Clock::time_point, Located> held_;  // at the ports they have left by
  std::vector<PortId> restored_;                    // whose fault is cleared, but not yet forgotten
  bool delivery_due_ = false;
  EventLoop::Handle delivery_;
  EventLoop::Handle release_;
};

}  // namespace uhca::model
