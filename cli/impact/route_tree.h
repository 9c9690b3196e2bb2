// Each switch has one exit for a LID, so all the routes to a LID form a tree.
#pragma once

#include "cli/impact/network.h"

namespace uhca::impact {

class RouteTree {
 public:
  enum class Fate : u8 { kUnknown, kPending, kArrives, kStops, kLoops };

  // This says what becomes of a packet at one switch.
  struct Step {
    Fate fate = Fate::kUnknown;
    bool crosses_failure = false;
    u32 exit = kNone;
    u32 next = kNone;  // It is kNone at the last switch.
    u32 last = kNone;  // The route ends at this switch, or comes back to it.

    bool arrives() const { return fate == Fate::kArrives; }
  };

  explicit RouteTree(const Network& network)
      : network_(&network), steps_(network.switches.size()) {}

  // Follows the tables towards one LID of a port, from each switch that has an active host.
  void grow(const HostPort& destination, u32 lid);

  const Step& operator[](u32 a_switch) const { return steps_[a_switch]; }
  // Lists the switches on the routes. Each comes after the one to which it forwards.
  const std::vector<u32>& switches() const { return order_; }

 private:
  void follow(u32 start);
  u32 exit_at(u32 a_switch) const;

  const Network* network_;
  HostPort destination_;
  u32 lid_ = 0;
  std::vector<Step> steps_;
  std::vector<u32> order_;
};

}  // namespace uhca::impact
