// Takes the requests that arrive as packets, sends their answers when a turn of the event loop
// ends, and draws the consequences of a refusal.
#pragma once

#include "model/transport/privileged/answers.h"
#include "model/transport/privileged/supervisor.h"

namespace uhca::model {

class Receiver {
 public:
  Receiver(Core& core, Supervisor& supervisor) : core_(core), supervisor_(supervisor) {}

  void receive(Qp& qp, u8 port, const Packet& packet);
  void forget(const Qp& qp);
  bool owes_answers(const Qp& qp) const { return owing_.contains(qp.number); }

 private:
  void tell_inspector_of_drop(Qp& qp, const Request& request);
  void answer_all();
  bool answer(Qp& qp, u32 most = kSegmentPackets);
  Step send_answers(const Qp& qp, u32 most, Request& refused, Response& response);
  bool put_off(Qp& qp, const Request& request, Objection objection);
  void refuse(Qp& qp, const Request& request, Objection objection);
  void fail(Qp& qp, const Request& request, Objection objection, const std::string& cause);
  void send_nak(const Qp& qp, u8 syndrome, u32 psn);

  Core& core_;
  Supervisor& supervisor_;
  std::unordered_map<u32, Answers> answers_;
  std::set<u32> owing_;
  EventLoop::Handle end_of_turn_;
  EventLoop::Handle later_;
  Clock::time_point last_trickle_;
};

}  // namespace uhca::model
