// Carries every cable that leaves this machine's part of an InfiniBand fabric over one Ethernet
// port.
#pragma once

#include <map>

#include "model/network/remote/poller.h"
#include "model/network/remote/tunnel_cable.h"

namespace uhca::model {

class Tunnel {
 public:
  using Explain = std::function<void(std::string_view cause)>;

  Tunnel(EventLoop& loop, Fabric& fabric, std::unique_ptr<Ethernet> ethernet, Explain explain);

 private:
  void sent();
  void tick();
  void receive(ConstBytes frame);

  EventLoop& loop_;
  std::unique_ptr<Ethernet> ethernet_;
  Explain explain_;
  TunnelCable::Setting setting_;
  std::map<PortId, TunnelCable> cables_;
  Poller poller_{loop_, *ethernet_, [this](ConstBytes frame) { receive(frame); }};
  bool is_ticking_ = false;
  EventLoop::Handle ticking_;
};

}  // namespace uhca::model
