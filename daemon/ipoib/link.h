// This Link is a port's place in the IPoIB subnet, which is membership of its partition's broadcast
// group. Whatever the subnet manager changes about the port, the Link begins again from there.
#pragma once

#include "daemon/ip/link.h"
#include "daemon/ipoib/routes.h"

namespace uhca::daemon::ipoib {

class Link final : public daemon::Link {
 public:
  static Result<std::unique_ptr<daemon::Link>> start(EventLoop& loop, SubnetPort& port,
                                                     Listeners listeners);

  HardwareAddress address() const override {
    return ib::LinkAddress{queue_->qp().number(), port_.view().gids.at(0)};
  }
  HardwareAddress broadcast() const override { return broadcast_group(); }
  HardwareAddress group(const SocketAddress& address) const override {
    return ib::LinkAddress::of_group(mgid_of(address));
  }
  u32 mtu() const override { return mtu_; }

  bool aim_at(const HardwareAddress& to) override;
  bool has_room() override { return queue_->has_room(); }
  std::optional<Bytes> add(ib::EtherType type, size_t payload_bytes) override;
  void flush() override { queue_->flush(); }

  void heard_from(const HardwareAddress& neighbour, const Frame& frame) override;
  void listen_to(const std::vector<SocketAddress>& groups) override;

 private:
  using daemon::Link::Link;

  ib::LinkAddress broadcast_group() const {
    return ib::LinkAddress::of_group(ib::broadcast_mgid(port_.default_pkey()));
  }
  ib::Gid mgid_of(const SocketAddress& group) const {
    return ib::ipoib_mgid(group.ether_type(), group.bytes, port_.default_pkey());
  }
  void begin();
  void find_broadcast_group(Duration wait);
  Result<> join_like(mad::sa::Member broadcast);
  void join_groups();
  void note_progress();
  void give_up(const Error& error);
  void receive(std::span<const FrameQueue::Arrival> arrivals);

  u32 mtu_ = 0;
  Duration rest_{};  // It is the time until the next try, and grows with each refusal.
  std::vector<SocketAddress> groups_;
  std::unique_ptr<FrameQueue> queue_;
  std::optional<Routes> routes_;
  std::optional<FrameQueue::Route> aim_;
  ObserverToken question_;
  ObserverToken port_changes_;
  EventLoop::Handle asking_again_;
  EventLoop::Handle next_try_;
  EventLoop::Handle restart_;
};

}  // namespace uhca::daemon::ipoib
