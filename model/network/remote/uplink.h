// Passes plain frames between a fabric's uplink and a real Ethernet port.
#pragma once

#include <unordered_map>

#include "model/network/fabric.h"
#include "model/network/remote/poller.h"

namespace uhca::model {

class Uplink final : private RemoteCable {
 public:
  using Explain = std::function<void(std::string_view cause)>;

  // The fabric's topology has been through add_outside(), and the port takes frames for any MAC.
  Uplink(EventLoop& loop, Fabric& fabric, std::unique_ptr<Ethernet> ethernet, Explain explain);
  Uplink(const Uplink&) = delete;
  ~Uplink() override { fabric_.lead_out(port_, nullptr); }

 private:
  // One of these sends from inside the fabric.
  struct Station {
    std::optional<NodeId> host;  // The MAC is this host's own, and so never moves outside.
    u64 last_tick = 0;
  };

  void send(ConstBytes frame) override;
  void offer_changed() override {}
  size_t packets_waiting() const override { return ethernet_->frames_waiting(); }

  void tick();
  void receive(ConstBytes frame);
  bool is_recent(const Station& station) const;

  EventLoop& loop_;
  Fabric& fabric_;
  std::unique_ptr<Ethernet> ethernet_;
  Explain explain_;
  PortId port_;
  std::unordered_map<u64, Station> stations_;  // It goes by MAC.
  u64 ticks_ = 0;
  bool told_of_length_ = false;
  bool told_of_twin_ = false;
  Poller poller_{loop_, *ethernet_, [this](ConstBytes frame) { receive(frame); }};
  EventLoop::Handle ticking_;
};

}  // namespace uhca::model
