// One end of a cable that crosses an Ethernet: link training, fragments and credits.
#pragma once

#include <deque>

#include "model/network/fabric.h"
#include "model/network/remote/ethernet.h"
#include "model/network/remote/frame.h"

namespace uhca::model {

class TunnelCable final : public RemoteCable {
 public:
  struct Setting {
    Fabric& fabric;
    Ethernet& ethernet;
    u32 topology_digest;
    std::function<void()> sent;  // A cable calls this when it has given the Ethernet a frame.
  };

  static constexpr std::chrono::milliseconds kHelloInterval{100};
  static constexpr u32 kSilentIntervals = 30;

  TunnelCable(const Setting& setting, PortId port) : setting_(setting), port_(port) {
    setting_.fabric.lead_out(port_, this);
  }
  TunnelCable(const TunnelCable&) = delete;
  ~TunnelCable() override { setting_.fabric.lead_out(port_, nullptr); }

  void send(ConstBytes packet) override;
  void offer_changed() override { say_hello(); }
  size_t packets_waiting() const override { return waiting_.size(); }

  // Takes a frame that is addressed to this cable, and has a whole header.
  void receive(ConstBytes frame);
  // The tunnel calls this each kHelloInterval. Counting calls keeps our own stalls off the clock.
  void tick();

 private:
  using Header = std::array<u8, TunnelFrame::kHeaderBytes>;

  Header header() const;
  bool has_credit() const;
  void send_pieces(ConstBytes packet);
  void say_hello();
  void receive_hello(ConstBytes frame);
  void receive_piece(ConstBytes frame);

  const Setting& setting_;
  PortId port_;
  MacAddress peer_{};
  u32 patience_ = 0;  // The peer counts as silent after this many more ticks.
  u32 sent_ = 0;
  u32 sent_and_received_ = 0;
  u32 received_ = 0;
  u32 reported_ = 0;
  std::deque<std::vector<u8>> waiting_;  // These packets wait for credits.
  std::vector<u8> partial_;
};

}  // namespace uhca::model
