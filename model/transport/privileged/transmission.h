// A reliable requester whose path is not clean: a window of packets, ACKs and NAKs, go-back-N and
// the two retry timers. It lasts until nothing is in flight and the engine can take over again.
// The daemon is the QP's runner throughout.
#pragma once

#include <deque>
#include <optional>

#include "model/transport/privileged/route_table.h"
#include "model/transport/rings/send_queue.h"

namespace uhca::model {

// Why the WQE at the head of a send queue has failed.
struct SendFailure {
  u8 syndrome = 0;  // zero if it is the CQ that failed
  std::string cause;
};

// For the fault that the worker last met, on the requester's side.
SendFailure local_failure(const Core& core);

class Transmission {
 public:
  Transmission(Core& core, RouteTable& routes, Qp& qp);

  // Handles the timers that have run out, and sends what the window allows. The timers alert the
  // QP, and the caller then calls this.
  void pump();
  void receive(const Packet& response);

  bool finished() const { return finished_; }
  const std::optional<SendFailure>& failure() const { return failure_; }

 private:
  u32 unacknowledged() const { return psn_add(qp_.send.head_psn, qp_.send.delivered); }
  u32 cursor() const { return psn_add(next_psn_, next_packet_); }

  bool send_next();
  bool may_go_on();
  bool read_head(SendWqe& wqe);
  bool acknowledge_before(u32 psn);
  void credit(const SendWqe& wqe, u32 packets);
  void take_reply(const Packet& response);
  void take_nak(const Packet& response);
  void retry();
  void rewind();
  void restart_timer(Duration delay);
  Duration ack_timeout() const;

  Core& core_;
  RouteTable& routes_;
  Qp& qp_;

  u16 next_wqe_ = 0;
  u32 next_psn_ = 0;  // the first of next_wqe_
  u32 next_packet_ = 0;
  u32 sent_end_ = 0;            // the PSN after the furthest that has been sent
  u32 checkpoint_ = 0;          // the PSN at which to see whether the path has become clean
  std::deque<u32> reply_ends_;  // of the READs and atomics in flight

  u8 retries_ = 0;
  bool resent_for_gap_ = false;
  bool backing_off_ = false;  // after an RNR NAK
  bool expired_ = false;
  EventLoop::Handle timer_;

  bool finished_ = false;
  std::optional<SendFailure> failure_;
};

}  // namespace uhca::model
