// One end of a connection: the CM's state machine. It moves no QP; it tells its user how to.
//
//   active                                  passive
//   kReqSent       ---------- REQ ------->  kReqReceived
//   kRepReceived   <--------- REP --------  kRepSent
//   kEstablished   ---------- RTU ------->  kEstablished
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

struct Event {
  enum class Kind : u8 {
    kReply,
    kEstablished,
    kRejected,
    kUnreachable,
    kDisconnected,
    kTimeWaitOver
  };

  Kind kind{};
  Reason reason{};               // of kRejected
  bool timed_out = false;        // of kDisconnected: no DREP came
  std::vector<u8> private_data;  // of kRejected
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

  // What this end's QP may have outstanding, and must be ready to answer.
  u8 initiator_depth() const;
  u8 responder_resources() const;

 private:
  friend class Manager;

  Result<> request(const sa::Path& path, Service service, Offer offer);
  std::optional<Reason> take_request(const Message& req);
  void repeated_request();
  void receive(const Message& message);
  void receive_rep(const Message& rep);
  void receive_mra(const Message& mra);
  void receive_rej(const Message& rej);
  void receive_dreq(const Message& dreq);

  Message compose(u16 attribute) const;
  void send_mra(Subject subject) const;
  void repeat_until_answered(Message message, State state, Event if_unanswered);
  void enter(State state);
  void tell(const Event& event) const {
    if (listener_) listener_(event);
  }
  void abandon();

  Manager& manager_;
  const Messenger& messenger_;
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
  Timing timing_;
  std::function<void(const Event&)> listener_;
  Repeater repeater_;
  EventLoop::Handle timer_;  // of the time-wait, and then of the removal
};

}  // namespace uhca::mad::cm
