// Connects a QP's requester to the fabric and to the event loop's timers.
#pragma once

#include "model/transport/privileged/route_table.h"
#include "model/transport/wire.h"

namespace uhca::model {

class DaemonWire final : public Wire {
 public:
  // The wire calls `resume` when a timer of no length has run out.
  DaemonWire(Core& core, RouteTable& routes, Qp& qp, std::function<void()> resume)
      : core_(core), routes_(routes), qp_(qp), resume_(std::move(resume)) {}

  RouteFindings learn_route(Wqe wqe) override;
  Step transmit(const Request& request) override;
  void set_timer(std::optional<u64> nanoseconds) override;
  bool execute_umr(Wqe wqe) override;

  // Returns true once each time that the timer runs out.
  bool take_expiry() { return std::exchange(expired_, false); }
  const std::string& umr_error() const { return umr_error_; }

 private:
  void connect(Wqe wqe);
  void explain_if_astray(const Packet& packet);

  Core& core_;
  RouteTable& routes_;
  Qp& qp_;
  std::function<void()> resume_;
  EventLoop::Handle timer_;
  bool expired_ = false;
  std::string umr_error_;
  std::string last_obstacle_;
};

}  // namespace uhca::model
