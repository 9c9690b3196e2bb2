// Doorbells that are plain stores.
//
// A program that builds its own WQEs stores to a page of the arena and then spins, so nothing
// wakes the daemon, which has to look. One store may cover another, so it says only that some queue
// of that UAR has news. The doorbell records say which, as they do for a card that has lost one.
#pragma once

#include <map>
#include <set>

#include "base/poll_pace.h"
#include "model/card/adapter/cq_table.h"
#include "model/transport/privileged/supervisor.h"

namespace uhca::model {

class DoorbellWatch;

// Looks at the doorbells of every adapter that has such queues, and has no timer while none has.
class DoorbellPoller {
 public:
  explicit DoorbellPoller(EventLoop& loop) : loop_(loop) {}
  void add(DoorbellWatch& watch);

 private:
  void look();

  EventLoop& loop_;
  std::set<DoorbellWatch*> watches_;
  PollPace pace_{10ms};
  EventLoop::Handle timer_;
};

// The queues of one adapter that a program has asked the device to watch.
class DoorbellWatch {
 public:
  DoorbellWatch(Core& core, DoorbellPoller& poller, Supervisor& supervisor, CqTable& cqs)
      : core_(core), poller_(poller), supervisor_(supervisor), cqs_(cqs) {}

  void take_requests();
  void forget(const Qp& qp);
  void forget(CqNumber cq);
  void forget_all();

  bool empty() const { return uars_.empty(); }
  bool look();  // Returns whether any doorbell had been rung.

 private:
  // The queues are in the order of their doorbell records.
  struct Queues {
    std::set<std::pair<Iova, u32>> qps;
    std::set<std::pair<Iova, u32>> cqs;
    // A doorbell stays due until all the records behind it could be read.
    bool sends_due = false;
    bool arms_due = false;
  };

  // These return whether they could read every record.
  bool run_queues(const Queues& queues);
  bool arm_queues(u32 uar, const Queues& queues);

  Core& core_;
  DoorbellPoller& poller_;
  Supervisor& supervisor_;
  CqTable& cqs_;
  std::map<u32, Queues> uars_;
};

}  // namespace uhca::model
