// A thread that blocks on a completion channel waits for the software card itself, if it can. That
// spares each event a trip through the daemon.
#pragma once

#include <infiniband/verbs.h>

#include "verbs/queues/cq.h"

namespace uhca::provider {

class ChannelWaiter;

// A CQ's place among those of its channel.
class ChannelSeat {
 public:
  // An event gives the program `cookie`.
  ChannelSeat(const ibv_comp_channel& channel, verbs::Cq& cq, const void* cookie);
  ChannelSeat(const ChannelSeat&) = delete;
  ~ChannelSeat() { leave(); }

  // The CQ must leave before the device destroys it, since its number may be reused at once.
  void leave();
  void join();
  // The program has had this many events of which the daemon does not know.
  u32 events_taken() const { return events_taken_; }

 private:
  friend ChannelWaiter;

  ChannelWaiter* waiter_;
  verbs::Cq& cq_;
  const CqNumber number_;
  const void* cookie_;
  u32 events_taken_ = 0;
};

}  // namespace uhca::provider
