// A Link is a port's place in the IPoIB subnet, which is membership of its partition's broadcast
// group. Whatever the subnet manager changes about the port, the Link begins again from there.
#pragma once

#include "daemon/ip/socket_address.h"
#include "daemon/ipoib/routes.h"

namespace uhca::daemon::ipoib {

class Link {
 public:
  enum class State : u8 {
    kDown,  // The port is not active, or the SA has refused. We try again.
    kJoining,
    kUp,
  };

  struct Listeners {
    DatagramQueue::Arrival arrival;  // Our own multicast is left out.
    std::function<void()> changed;   // The state is another, or a route has been found.
  };

  static Result<std::unique_ptr<Link>> start(EventLoop& loop, SubnetPort& port,
                                             Listeners listeners);

  State state() const { return state_; }
  const std::string& why_down() const { return why_down_; }
  ib::LinkAddress address() const { return {queue_->qp().number(), port_.view().gids.at(0)}; }
  u32 mtu() const { return mtu_; }  // It counts a frame's payload, and holds while the link is up.
  DatagramQueue& queue() { return *queue_; }

  ib::LinkAddress broadcast() const {
    return ib::LinkAddress::of_group(ib::broadcast_mgid(port_.default_pkey()));
  }
  ib::LinkAddress group(const SocketAddress& address) const {
    return ib::LinkAddress::of_group(
        ib::ipoib_mgid(address.ether_type(), address.bytes, port_.default_pkey()));
  }

  // Gives nothing unless the link is up and the SA has answered.
  std::optional<Route> route_to(const ib::LinkAddress& to) {
    return state_ == State::kUp ? routes_->find(to) : std::nullopt;
  }
  void heard_from(const ib::Gid& gid, Lid lid);
  // Receives from these IP groups and no others, now and after each later join.
  void listen_to(std::vector<SocketAddress> groups);

  // Records the cause for --explain, but each only once and only a few until the next join.
  void complain(const std::string& cause);

 private:
  Link(EventLoop& loop, SubnetPort& port, Listeners listeners)
      : loop_(loop), port_(port), listeners_(std::move(listeners)) {}
  void begin();
  void find_broadcast_group(Duration wait);
  Result<> join_like(mad::sa::Member broadcast);
  void join_groups();
  void note_progress();
  void give_up(const Error& error);
  void enter(State state);
  void receive(std::span<const Frame> frames);

  EventLoop& loop_;
  SubnetPort& port_;
  Listeners listeners_;
  State state_ = State::kJoining;
  std::string why_down_;
  std::set<std::string> complaints_;
  u32 mtu_ = 0;
  Duration rest_{};  // It is the time until the next try, and grows with each refusal.
  std::vector<SocketAddress> groups_;
  std::unique_ptr<DatagramQueue> queue_;
  std::optional<Routes> routes_;
  ObserverToken question_;
  ObserverToken port_changes_;
  EventLoop::Handle asking_again_;
  EventLoop::Handle next_try_;
  EventLoop::Handle restart_;
  EventLoop::Handle telling_;
};

}  // namespace uhca::daemon::ipoib
