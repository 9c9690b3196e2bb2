// The daemon's care of CQs' stages (model/transport/rings/stage.h). It gives a CQ one when a sender
// asks, lands what the receiver does not, and takes the stage back once it is idle.
#pragma once

#include <map>
#include <set>

#include "model/transport/privileged/core.h"

namespace uhca::model {

class StageTable {
 public:
  explicit StageTable(Core& core) : core_(core) {}

  // Opens the CQ's stage if a sender has asked for it.
  void review(u32 number);
  // Lands all messages and frees the stage. Returns false if the owner's memory is out of reach.
  bool close(u32 number);
  // Does the same, for good: the CQ has a poller that would not ask for a withheld CQE.
  void forbid(u32 number);
  // Frees the stage of a CQ that no worker uses any more.
  void forget(u32 number);

 private:
  struct Watch {
    u32 produced = 0;  // These two are as they were at the last tick.
    u32 consumed = 0;
    u32 quiet_ticks = 0;
    u32 landings = 0;  // The daemon has made these since the owner last made one.
  };
  struct Ban {
    Duration length{};
    EventLoop::Handle end;
  };

  u32 consumed(const Cq& cq) const;
  bool can_stage(const Cq& cq) const;
  bool land(Cq& cq);
  void tick();
  void attend(u32 number, Watch& watch);
  void ban(u32 number);
  void free_stage(u32 number);

  Core& core_;
  std::map<u32, Watch> watches_;
  std::map<u32, Ban> bans_;
  std::set<u32> forbidden_;
  EventLoop::Handle timer_;
};

}  // namespace uhca::model
