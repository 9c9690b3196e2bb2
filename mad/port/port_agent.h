// One agent's transactions: time-outs, retries, and RMPP transfers in both directions.
#pragma once

#include <map>

#include "mad/port/agent.h"
#include "mad/rmpp/receiver.h"
#include "mad/rmpp/sender.h"

namespace uhca::mad {

class Dispatcher;

// A callback may destroy the agent, so each method calls at most one, as the last thing it does.
class PortAgent final : public Agent {
 public:
  PortAgent(EventLoop& loop, Dispatcher& dispatcher, u32 id, const Registration& registration,
            Receiver receiver)
      : loop_(loop),
        dispatcher_(dispatcher),
        id_(id),
        registration_(registration),
        receiver_(std::move(receiver)) {}
  ~PortAgent() override;

  u32 id() const override { return id_; }
  u64 new_transaction_id() override { return u64{id_} << 32 | ++transactions_; }
  Result<SendId> send(Message message, Patience patience, Completion done) override;
  void cancel(SendId id) override;
  void set_timeout(SendId id, Duration timeout) override;

  const Registration& registration() const { return registration_; }
  void receive(Message message);

 private:
  struct Send {
    SendId id{};
    Message message;
    Patience patience;
    u32 retries_left = 0;
    Completion done;
    std::optional<RmppSender> rmpp;
    EventLoop::Handle timer;

    bool awaits_response() const { return patience.timeout > Duration{}; }
    bool transferring() const { return rmpp && !rmpp->done(); }
  };

  // The transaction id, the class and method, and the sender.
  using TransferKey = std::tuple<u64, u32, u32, Lid, QpNumber>;
  struct Transfer {
    RmppReceiver receiver;
    EventLoop::Handle expiry;
  };

  Result<> transmit(Send& send);
  void transmit_control(const Address& to, const ib::MadBuffer& mad);
  void start_timer(Send& send);
  void time_out(Send& send);
  void finish(Send& send, Result<Message> outcome);
  Send* find_send(const Message& reply);

  void deliver(Message message);
  void receive_rmpp(Message message);
  void receive_segment(Message message);
  void receive_ack(Send& send, const Message& ack);
  void turn_direction(const Message& last_ack);
  static TransferKey key_of(const Message& message);

  EventLoop& loop_;
  Dispatcher& dispatcher_;
  u32 id_;
  Registration registration_;
  Receiver receiver_;
  u32 transactions_ = 0;
  u64 last_send_ = 0;
  std::map<SendId, Send> sends_;
  std::multimap<u64, Send*> by_transaction_;
  std::map<TransferKey, Transfer> transfers_;
};

}  // namespace uhca::mad
