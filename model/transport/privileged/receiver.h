// Requests that arrive as packets. The engine's responder executes them; this answers, and draws
// the consequences of a refusal.
#pragma once

#include <set>

#include "model/transport/privileged/supervisor.h"
#include "model/transport/responder.h"

namespace uhca::model {

class Receiver {
 public:
  Receiver(Core& core, Supervisor& supervisor) : core_(core), supervisor_(supervisor) {}

  void receive(Qp& qp, u8 port, const Packet& packet);
  void forget(const Qp& qp);

 private:
  void answer(Qp& qp, const Request& request, const Response& response, ConstBytes reply,
              bool ack_request);
  void send_read_responses(const Qp& qp, const Request& request, ConstBytes reply);
  void refuse(Qp& qp, const Packet& packet, const Request& request, Objection objection);
  void fail(Qp& qp, const Request& request, Objection objection, const std::string& cause);
  void nak(const Qp& qp, u8 syndrome, u32 psn);
  void send_owed_acks();

  Core& core_;
  Supervisor& supervisor_;
  std::set<u32> owed_acks_;  // one ACK covers all that arrived in a turn of the loop
  std::set<u32> silenced_;   // QPs that have sent a NAK, and wait for the packet that it names
  EventLoop::Handle ack_timer_;
};

}  // namespace uhca::model
