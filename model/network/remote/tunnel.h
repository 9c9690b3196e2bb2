// Carries every cable that leaves this machine's part of a fabric over one Ethernet port.
#pragma once

#include <map>

#include "model/network/remote/tunnel_cable.h"

namespace uhca::model {

class Tunnel {
 public:
  using Explain = std::function<void(std::string_view cause)>;

  Tunnel(EventLoop& loop, Fabric& fabric, std::unique_ptr<Ethernet> ethernet, Explain explain);

 private:
  void sent();
  void tick();
  void poll();
  void poll_after(Duration delay);
  void receive(ConstBytes frame);

  EventLoop& loop_;
  std::unique_ptr<Ethernet> ethernet_;
  Explain explain_;
  TunnelCable::Setting setting_;
  std::map<PortId, TunnelCable> cables_;
  Clock::time_point last_packet_;
  bool poll_is_due_ = false;
  EventLoop::Handle ticking_;
  EventLoop::Handle polling_;
};

}  // namespace uhca::model
