// This Link is a raw packet QP that takes the frames for its function's MAC, and those for groups.
#pragma once

#include "daemon/ip/frame_queue.h"
#include "daemon/ip/link.h"
#include "verbs/queues/flow.h"

namespace uhca::daemon::ethernet {

class Link final : public daemon::Link {
 public:
  // With a VLAN, it tags what it sends and takes only what has that tag.
  static Result<std::unique_ptr<daemon::Link>> start(EventLoop& loop, SubnetPort& port,
                                                     std::optional<u16> vlan, Listeners listeners);

  HardwareAddress address() const override { return header_.source; }
  HardwareAddress broadcast() const override { return ib::kBroadcastMac; }
  HardwareAddress group(const SocketAddress& address) const override {
    return ib::mac_of_group(address.roce_gid());
  }
  u32 mtu() const override { return port_.hca().device().ethernet().mtu(); }

  bool aim_at(const HardwareAddress& to) override;
  bool has_room() override { return queue_->has_room(); }
  std::optional<Bytes> add(ib::EtherType type, size_t payload_bytes) override;
  void flush() override { queue_->flush(); }

 private:
  using daemon::Link::Link;

  void follow_port();
  void receive(std::span<const FrameQueue::Arrival> arrivals);

  ib::EthernetHeader header_;  // The next frame gets this one.
  std::unique_ptr<FrameQueue> queue_;
  std::unique_ptr<verbs::Flow> flow_;
  ObserverToken port_changes_;
};

}  // namespace uhca::daemon::ethernet
