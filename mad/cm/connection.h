// One end of a connection: the CM's state machine. It moves no QP; it tells its user how to.
//
//   active                                  passive
//   kReqSent       ---------- REQ ------->  kReqReceived
//   kRepReceived   <--------- REP --------  kRepSent
//   kEstablished   ---------- RTU ------->  kEstablished
//                  ---------- LAP ------->                  (for each new alternate path)
//                  <--------- APR --------
//   kDreqSent      ---------- DREQ ------>  kDreqReceived
//   kTimeWait      <--------- DREP -------  kTimeWait
#pragma once

#include "mad/cm/messenger.h"

namespace uhca::mad::cm {

class Manager;

enum class Service : u8 { kRc, kUc, kXrc };

// What one end says of itself in a REQ or a REP.
struct Offer {
  QpNumber qp{};
  u32 first_psn = 0;  // that this end expects to receive
  u8 responder_resources = 0;
  u8 initiator_depth = 0;
  u8 retry_count = 0;  // the REQ's holds for both ends
  u8 rnr_retry = 0;    // for the other end to use
  bool flow_control = false;
  bool srq = false;
  u32 vendor_id = 0;  // these two are for enhanced connection establishment
  u32 vendor_options = 0;
  std::vector<u8> private_data;
};

struct Alternate {
  sa::Path path;  // It is from this end, and may start at another port of the adapter.
  u8 ack_timeout = 0;
};

struct Event {
  enum class Kind : u8 {
    kReply,
    kEstablished,
    kRejected,
    kUnreachable,
    kDisconnected,
    kTimeWaitOver,
    kAlternateProposed,
    kAlternateAnswered
  };

  Kind kind{};
  Reason reason{};               // of kRejected
  bool timed_out = false;        // of kDisconnected and kAlternateAnswered: no answer came
  std::vector<u8> private_data;  // of kRejected
  AlternateStatus status{};      // of kAlternateAnswered
};

class Connection {
 public:
  enum class State : u8 {
    kClosed,
    kReqSent,
    kReqReceived,
    kRepSent,
    kRepReceived,
    kEstablished,
    kDreqSent,
    kDreqReceived,
    kTimeWait,
  };

  // The user's hold. Dropping it rejects or disconnects, which the manager then sees through.
  struct Abandon {
    void operator()(Connection* connection) const { connection->abandon(); }
  };
  using Handle = std::unique_ptr<Connection, Abandon>;

  Connection(Manager& manager, u32 id);

  // The listener must not drop the handle.
  void listen(std::function<void(const Event&)> listener) { listener_ = std::move(listener); }

  Result<> accept(Offer offer);  // a REQ
  Result<> confirm();            // a REP
  Result<> reject(Reason reason, ConstBytes private_data = {});
  void ignore();         // a REQ, so that the peer repeats it later
  Result<> establish();  // data has overtaken the RTU
  void disconnect();

  // These are in alternate.cpp.
  Result<> propose_alternate(const sa::Path& path);   // by a LAP
  Result<> answer_alternate(AlternateStatus status);  // by an APR
  Result<> migrate();                                 // The QP has, so our messages follow it.

  u32 request_number() const {
    return active_ ? id_ : remote_id_;
  }  // The REQ has it as its local ID.
  State state() const { return state_; }
  bool has_ended() const { return state_ == State::kClosed || state_ > State::kEstablished; }
  bool is_active() const { return active_; }
  Service service() const { return service_; }
  const sa::Path& path() const { return path_; }  // from this end
  const Offer& local() const { return local_; }
  const Offer& remote() const { return remote_; }
  u8 ack_timeout() const { return ack_timeout_; }
  const std::optional<Alternate>& alternate() const { return alternate_; }
  // A LAP or a migration has followed the REQ.
  bool has_changed_paths() const { return lap_ != LapState::kNever; }

  // What this end's QP may have outstanding, and must be ready to answer.
  u8 initiator_depth() const;
  u8 responder_resources() const;

 private:
  friend class Manager;

  enum class LapState : u8 { kNever, kIdle, kSent, kReceived };

  Result<> request(const sa::Path& path, Service service, Offer offer,
                   const std::optional<sa::Path>& alternate);
  std::optional<Reason> take_request(const Message& req);
  void repeated_request();
  void receive(const Message& message, const Messenger& arrival);
  void receive_rep(const Message& rep);
  void receive_mra(const Message& mra);
  void receive_rej(const Message& rej);
  void receive_dreq(const Message& dreq, const Messenger& arrival);

  Result<Alternate> check_alternate(const sa::Path& path) const;
  bool take_alternate(const Message& req);
  bool can_change_paths() const;
  void receive_lap(const Message& lap, const Messenger& arrival);
  void receive_apr(const Message& apr);
  void talk_through(const Messenger& messenger, const Address& peer);

  Message compose(u16 attribute) const;
  void send_mra(Subject subject) const;
  Duration answer_time() const;
  void repeat_until_answered(Message message, State state, Event if_unanswered);
  void enter(State state);
  void tell(const Event& event) const {
    if (listener_) listener_(event);
  }
  void abandon();

  Manager& manager_;
  const Messenger* messenger_;  // It is another port's once the connection has moved there.
  u32 id_;
  u32 remote_id_ = 0;
  Guid remote_guid_{};
  u64 transaction_ = 0;
  Address peer_;
  State state_ = State::kClosed;
  bool active_ = false;
  bool abandoned_ = false;
  Service service_ = Service::kRc;
  sa::Path path_;
  Offer local_;
  Offer remote_;
  u8 ack_timeout_ = 0;
  std::optional<Alternate> alternate_;
  LapState lap_ = LapState::kNever;
  Alternate proposed_;                 // Our LAP names this path.
  std::optional<Alternate> replaced_;  // This path returns if the peer's LAP is rejected.
  Timing timing_;
  std::function<void(const Event&)> listener_;
  Repeater repeater_;
  EventLoop::Handle timer_;  // of the time-wait, and then of the removal
};

}  // namespace uhca::mad::cm
