// The daemon's care of an adapter's QPs: it does what a client's engine left undone. That is work
// that stalled, paths that need packets, UMR WQEs, and every error and flush.
#pragma once

#include <map>
#include <set>

#include "model/card/adapter/key_table.h"
#include "model/transport/privileged/transmission.h"

namespace uhca::model {

class Supervisor {
 public:
  Supervisor(Core& core, RouteTable& routes, KeyTable& keys)
      : core_(core), routes_(routes), keys_(keys) {}

  void service(Qp& qp);
  // For a stalled QP. Leaves it to its owner if that has been trying since the last time.
  void revisit(Qp& qp);
  void receive_response(Qp& qp, const Packet& response);

  void enter_error(Qp& qp);
  void enter_reset(Qp& qp);
  void fail_receive(Qp& qp, SrqNumber xrc_srq, u8 syndrome);
  void fail_with_cq(Qp& qp, const Fault& fault);
  // Explains the loss of an unreliable message, unless that would repeat the last explanation.
  void note_drop(const Qp& qp, const std::string& cause);

 private:
  struct Notes {
    bool established = false;
    bool in_error = false;
    u32 signs_of_life = 0;
    std::string last_drop;
    EventLoop::Handle pause;
  };

  bool become_runner(Qp& qp);
  void step_down(Qp& qp);
  void send_mads(Qp& qp);
  void run_sends(Qp& qp);
  Step read_head(Qp& qp, SendWqe& wqe);
  bool survives(Qp& qp, Step step);
  bool retire_head(Qp& qp, const SendWqe& wqe);
  bool learns_route(const Qp& qp, SendWqe& wqe);
  bool take_over_head(Qp& qp);
  void send_unreliably(Qp& qp, SendWqe& wqe);
  void follow_transmission(Qp& qp, Transmission& transmission);
  void fail_send(Qp& qp, const SendFailure& failure);
  void stop(Qp& qp, QpState state);
  bool flush(Qp& qp);
  bool flush_sends(Qp& qp);
  Step complete_receive(Qp& qp, Srq* srq, u8 syndrome);
  bool flush_held_receive(Qp& qp);
  void settle_cq(Cq& cq);
  void report_overrun(Qp& qp);
  void watch_errored(Duration delay);
  void come_back(const Qp& qp);

  Core& core_;
  RouteTable& routes_;
  KeyTable& keys_;
  std::unordered_map<u32, Notes> notes_;
  std::map<u32, Transmission> transmissions_;
  std::set<u32> errored_;  // those with a receive queue, to which a post rings no doorbell
  EventLoop::Handle errored_timer_;
};

}  // namespace uhca::model
