// Puts a guest's own Ethernet adapter behind a host's port, in place of the card.
#pragma once

#include <deque>

#include "model/network/fabric.h"

namespace uhca::model {

class GuestPort final : private RemoteCable {
 public:
  // Each datagram on `socket` is one frame, without its FCS.
  static Result<std::unique_ptr<GuestPort>> open(EventLoop& loop, Fabric& fabric, PortId port,
                                                 Fd socket);
  GuestPort(const GuestPort&) = delete;
  ~GuestPort() override;

 private:
  GuestPort(EventLoop& loop, Fabric& fabric, PortId port, Fd socket);

  void send(ConstBytes frame) override;
  void offer_changed() override {}
  size_t packets_waiting() const override;

  bool pass_on(ConstBytes frame);  // Returns false if the socket has no room.
  void send_waiting();
  void receive();

  EventLoop& loop_;
  Fabric& fabric_;
  PortId port_;
  u16 cards_frame_limit_;
  Fd socket_;
  std::deque<std::vector<u8>> waiting_;
  Clock::time_point last_taken_;  // The socket last had room then.
  EventLoop::Handle watch_;
};

}  // namespace uhca::model
