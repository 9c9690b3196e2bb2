// Routes turns link addresses into routes, with the subnet administrator's help. It has a path for
// each port that we talk to, and a membership of each group that we hear or send to. All of that
// holds for one stay in the broadcast group, so the Link makes new Routes whenever it joins that.
#pragma once

#include <set>

#include "daemon/ip/frame_queue.h"
#include "daemon/ip/subnet_port.h"
#include "ib/ipoib.h"

namespace uhca::daemon::ipoib {

class Routes {
 public:
  struct Listeners {
    std::function<void()> progress;  // A find() that gave nothing may now give more.
    std::function<void(const Error&)> trouble;
  };

  // Every group takes its settings from `broadcast`, the SA's record of the broadcast group.
  Routes(EventLoop& loop, SubnetPort& port, FrameQueue& queue, const mad::sa::Member& broadcast,
         Listeners listeners)
      : loop_(loop),
        port_(port),
        queue_(queue),
        broadcast_(broadcast),
        listeners_(std::move(listeners)) {}
  Routes(const Routes&) = delete;
  ~Routes();

  // Gives nothing while it asks the SA.
  std::optional<FrameQueue::Route> find(const ib::LinkAddress& to);
  // Forgets the path to a port that has been heard from at another LID.
  void check_lid(const ib::Gid& gid, Lid lid);
  // Joins these groups to receive from them, and leaves any others.
  void listen_to(const std::set<ib::Gid>& mgids);

 private:
  struct Entry {
    std::optional<verbs::AddressHandle> handle;
    Lid lid{};
    bool listening = false;
    Duration rest{};           // It grows with each refusal.
    ObserverToken token;       // It holds the question, and then a group's membership.
    EventLoop::Handle expiry;  // After it, a group that we listen to is joined again.
  };

  void ask_for_path(const ib::Gid& gid, Entry& entry);
  void join(const ib::Gid& mgid, Entry& entry);
  Result<> take_membership(Entry& entry, const mad::sa::Member& member);
  Result<> take_address(Entry& entry, const ibv_ah_attr& address);
  void settle(const ib::Gid& gid, const Result<>& outcome, Duration lifetime);
  void detach(const ib::Gid& gid, Entry& entry);

  EventLoop& loop_;
  SubnetPort& port_;
  FrameQueue& queue_;
  mad::sa::Member broadcast_;
  Listeners listeners_;
  std::map<ib::Gid, Entry> entries_;  // A port goes by its GID, and a group by its MGID.
};

}  // namespace uhca::daemon::ipoib
