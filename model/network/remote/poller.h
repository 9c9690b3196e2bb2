// Polls an Ethernet port from the event loop, as often as its traffic calls for.
#pragma once

#include "base/poll_pace.h"
#include "model/network/remote/ethernet.h"

namespace uhca::model {

class Poller {
 public:
  using Receive = std::function<void(ConstBytes frame)>;

  Poller(EventLoop& loop, Ethernet& ethernet, Receive receive)
      : loop_(loop), ethernet_(ethernet), receive_(std::move(receive)) {
    pace_.start();
    poll_soon();
  }

  // The port sends its burst before the loop next sleeps.
  void poll_soon() { poll_after({}); }
  // A packet has come or gone, so more are likely to.
  void note_traffic() { has_traffic_ = true; }

 private:
  void poll();
  void poll_after(Duration delay);
  Duration choose_pause();

  EventLoop& loop_;
  Ethernet& ethernet_;
  Receive receive_;
  PollPace pace_{4ms};
  bool has_traffic_ = false;  // There has been some since the last pause.
  Clock::time_point next_check_;
  bool has_cpu_to_spare_ = false;
  bool poll_is_due_ = false;
  EventLoop::Handle polling_;
};

}  // namespace uhca::model
