// The requester: the state machine that works through a send queue.
//
// It hands a message to the responder in the quickest way that is open: by the fast path, by a call
// for each segment, or as packets. Its state is the QP's SendState, and the wire's Transmission.
#pragma once

#include "model/transport/connection.h"
#include "model/transport/wire.h"

namespace uhca::model {

enum class Halt : u8 {
  kEmpty,
  kUnfinished,  // The budget has run out.
  kBusy,        // Another worker holds a claim.
  kNoReceive,   // The responder has yet to post a receive.
  kInFlight,    // The transmission waits for a response or for its timer.
  // A client leaves the WQE at the head to the daemon. For the daemon that WQE has failed, as
  // Transmission::failure says, or else as Worker::fault does.
  kRefused,
};

// The worker holds the send queue's claim.
class Requester {
 public:
  Requester(Worker& worker, AdapterState& adapter, Qp& qp, Wire* wire = nullptr)
      : worker_(worker), adapter_(adapter), qp_(qp), send_(qp.send), wire_(wire) {}

  // Takes at most `budget` steps. A step sends one message, segment or packet.
  Halt run(u32 budget);

  // These three are in privileged/responses.cpp, and run() must follow them. After kRevoked or
  // kBusy the response can be offered again.
  Step take_response(const Packet& response);
  void time_out();
  void take_new_path();

 private:
  using Phase = Transmission::Phase;

  Step step();
  Step read_allowed(u16 counter, SendWqe& wqe);
  bool withholds_completion(const SendWqe& wqe) const;
  Step execute_local(const SendWqe& wqe);
  Step send_head(SendWqe& wqe, u64 generation);
  Step call(SendWqe& wqe, RouteKey key, u64 generation);
  Step find_callee(Request& request, RouteKey key, u64 generation, Callee& callee);
  Step check_member(const Request& request, u64 generation, const Callee& callee) const;
  Step wait_for_credit(const Callee& callee);
  Step wait_or_drop(Qp& responder, const Request& request);
  void count_execution(const Request& request, const Response& response, const Callee& callee);
  void count_traffic(const Request& request, RouteEntry& route);

  Step send_ahead();
  bool passes_checkpoint();
  Step transmit(SendWqe& wqe, Position at);
  Step rest();

  Step acknowledge_before(u32 psn);
  Step take_reply(const Packet& response);
  Step take_nak(u8 syndrome);
  Step read_head(SendWqe& wqe);
  Step credit(const SendWqe& wqe, u32 packets);
  Step retry(QCounter cause);

  Transmission& transmission() const { return wire_->transmission; }
  Phase phase() const { return wire_ != nullptr ? transmission().phase : Phase::kClosed; }
  bool is_reliable() const { return reliable(transport_of(qp_.config.service)); }
  bool is_draining() const {
    return wire_ != nullptr && wire_->drain_end && qp_.state.load() == QpState::kSqDrained;
  }
  bool is_strict() const { return qp_.strict.load(std::memory_order_relaxed); }
  Allowance allowance() const { return qp_.strictness.allowance.load(); }
  Position head() const { return {send_.head, send_.head_psn, send_.delivered}; }

  Step wait(Halt halt) {
    awaited_ = halt;
    return Step::kEmpty;
  }
  Step fail(u8 syndrome) {
    transmission().failure = syndrome;
    return Step::kRefused;
  }
  void set_timer(std::optional<u64> nanoseconds) {
    transmission().timing = nanoseconds.has_value();
    wire_->set_timer(nanoseconds);
  }
  // Counts the retry, or returns false if the WQE at the head has none left.
  bool spend_rnr_retry() {
    if (qp_.attributes.rnr_retry != kEndlessRnrRetry) {
      if (send_.rnr_retries >= qp_.attributes.rnr_retry) return false;
      ++send_.rnr_retries;
    }
    adapter_.count(qp_, QCounter::kRnrRetries);
    return true;
  }
  void end_rnr_wait() {
    send_.rnr_retries = 0;
    send_.waiting_until = 0;
  }

  Worker& worker_;
  AdapterState& adapter_;
  Qp& qp_;
  SendState& send_;
  Wire* wire_;
  Halt awaited_ = Halt::kEmpty;  // This says why a step returned kEmpty.
};

}  // namespace uhca::model
