// Polls an Ethernet port from the event loop, as often as its traffic calls for.
#pragma once

#include "base/event_loop.h"
#include "model/network/remote/ethernet.h"

namespace uhca::model {

class Poller {
 public:
  using Receive = std::function<void(ConstBytes frame)>;

  Poller(EventLoop& loop, Ethernet& ethernet, Receive receive)
      : loop_(loop), ethernet_(ethernet), receive_(std::move(receive)) {
    poll_soon();
  }

  // The port sends its burst before the loop next sleeps.
  void poll_soon() { poll_after({}); }
  // A packet has come or gone, so more are likely to.
  void note_traffic() { last_traffic_ = Clock::now(); }

 private:
  void poll();
  void poll_after(Duration delay);

  EventLoop& loop_;
  Ethernet& ethernet_;
  Receive receive_;
  Clock::time_point last_traffic_;
  bool poll_is_due_ = false;
  EventLoop::Handle polling_;
};

}  // namespace uhca::model
