// How a requester sends packets. Only the daemon's requesters have a wire.
#pragma once

#include "model/transport/route.h"
#include "model/transport/send_wqe.h"

namespace uhca::model {

// A place in a send queue: a WQE, the PSN of its first packet, and one of its packets.
struct Position {
  u16 wqe;
  u32 first_psn;
  u32 packet;

  u32 psn() const { return psn_add(first_psn, packet); }
};

// A *transmission* is a spell in which a QP sends packets. No message goes by a call meanwhile,
// because it could overtake them.
//
//   closed -> open    The call is refused, or the path is not clean.
//   open -> paused    An RNR NAK has come, or an unreliable QP lets the fabric deliver its packets.
//   paused -> open    The RNR timer has run out.
//   paused -> closed  The fabric has delivered an unreliable QP's packets.
//   open -> closed    A reliable QP has nothing in flight, and nothing more to send as packets.
struct Transmission {
  enum class Phase : u8 { kClosed, kOpen, kPaused };

  Phase phase = Phase::kClosed;
  Position next{};
  u32 sent_end = 0;     // This is the PSN after the furthest that has been sent.
  u32 checkpoint = 0;   // At this PSN the requester sees whether the path has become clean.
  u32 replies_due = 0;  // This many READs and atomics are in flight.
  u8 retries = 0;
  bool resent_for_gap = false;
  bool timing = false;
  bool umr_done = false;  // The UMR WQE at the head has been executed, but not retired.
  u8 failure = 0;         // The head's CQE is to have this syndrome.
};

class Wire {
 public:
  // Traces the QP's path, or that of a datagram's WQE, and puts it in the cache if it is clean.
  virtual RouteFindings learn_route(Wqe wqe) = 0;
  virtual Step transmit(const Request& packet) = 0;
  // The wire's owner calls Requester::time_out() after this long, unless the timer is set again.
  virtual void set_timer(std::optional<u64> nanoseconds) = 0;
  // Returns whether the WQE succeeded. The worker may have a new lease afterwards.
  virtual bool execute_umr(Wqe wqe) = 0;

  Transmission transmission;
  std::optional<u16> drain_end;  // A QP in SQD has yet to finish the WQEs before this counter.

 protected:
  ~Wire() = default;
};

}  // namespace uhca::model
