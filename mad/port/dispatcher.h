// One port's MAD traffic: directed routes, firmware's share, and which agent gets the rest.
#pragma once

#include <deque>
#include <map>

#include "mad/port/transceiver.h"

namespace uhca::mad {

class PortAgent;

class Dispatcher final : public Port {
 public:
  Dispatcher(EventLoop& loop, Transceiver& transceiver);

  Result<std::unique_ptr<Agent>> register_agent(const Registration& registration,
                                                Receiver receiver) override;

  // For agents.
  void unregister(u32 id) { agents_.erase(id); }
  Result<> transmit(QpNumber qp, const Address& to, ConstBytes bytes);  // It pads a short MAD.

 private:
  Result<> check(const Registration& registration) const;
  void receive(QpNumber qp, Message message);
  void serve(QpNumber qp, Message message);
  PortAgent* agent_for(QpNumber qp, ConstBytes mad) const;
  void serve_local();

  EventLoop& loop_;
  Transceiver& transceiver_;
  std::map<u32, PortAgent*> agents_;
  u32 next_id_;
  std::deque<Message> local_;  // directed-route SMPs from this port to itself
  EventLoop::Handle local_turn_;
};

}  // namespace uhca::mad
