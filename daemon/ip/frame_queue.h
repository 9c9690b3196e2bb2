// A FrameQueue is an interface's queue pair, UD or raw, with its completion queues and its buffers.
#pragma once

#include "device/hca.h"

namespace uhca::daemon {

class FrameQueue {
 public:
  struct Shape {
    verbs::QpType type{};
    size_t header_bytes = 0;  // A frame's payload follows so many, and begins on a cache line.
    size_t longest_payload = 0;
  };

  // Only a UD QP has these, and Routes.
  struct Keys {
    bool operator==(const Keys&) const = default;

    u16 pkey_index = 0;
    u32 qkey = 0;
  };

  struct Route {
    verbs::AddressHandle handle;
    QpNumber qp{};
  };

  struct Arrival {
    ConstBytes frame;
    Lid source_lid{};
    QpNumber source_qp{};
  };
  // The frames last until the callback returns.
  using Listener = std::function<void(std::span<const Arrival> arrivals)>;

  static Result<std::unique_ptr<FrameQueue>> create(device::HcaPort port, const Shape& shape,
                                                    Listener listener);

  verbs::Qp& qp() { return *qp_; }
  Result<verbs::AddressHandle> make_handle(const ibv_ah_attr& address) const {
    return verbs::make_address_handle(*context_, address);
  }

  // Makes the QP ready. If it was so with other keys, the frames that are under way are lost.
  Result<> start(const Keys& keys) { return keys_ == keys ? Result<>() : reset(keys); }

  // Says whether the send queue is at least half empty.
  bool has_room();
  // Gives the room for a frame, which leaves at the next flush(). It gives nothing if the send
  // queue is full.
  std::optional<Bytes> add(size_t frame_bytes, const Route& route);
  std::optional<Bytes> add(size_t frame_bytes) { return add(frame_bytes, Route()); }
  void flush();

 private:
  struct Unposted {
    ibv_send_wr request;
    ibv_sge buffer;
    verbs::AddressHandle handle;
  };

  // A slot has a GRH and a frame's header in its first cache line, and the payload after that.
  static constexpr size_t kCacheLine = 64;

  FrameQueue(device::HcaPort port, const Shape& shape, Listener listener)
      : port_(port), shape_(shape), on_arrival_(std::move(listener)) {}
  bool is_datagram() const { return shape_.type == verbs::QpType::kUd; }
  size_t grh_bytes() const { return is_datagram() ? sizeof(ibv_grh) : 0; }
  size_t slot_bytes() const { return kCacheLine + align_up(shape_.longest_payload, kCacheLine); }
  // The slots for receives come first.
  Bytes frame_in(u64 slot) const {
    return {slots_.data() + slot * slot_bytes() + kCacheLine - shape_.header_bytes,
            shape_.header_bytes + shape_.longest_payload};
  }

  Result<> reset(const Keys& keys);
  void recover(ibv_wc_status cause);
  void reap_sends();
  void receive();
  void repost(std::span<const ibv_wc> taken);
  Result<> post_receive(u64 slot);

  device::HcaPort port_;
  Shape shape_;
  Listener on_arrival_;
  u32 sends_ = 0;
  u32 receives_ = 0;
  u32 receives_in_use_ = 0;  // It doubles whenever a quarter of them fill at once.
  u32 resets_ = 0;
  std::unique_ptr<verbs::Context> context_;
  std::unique_ptr<verbs::Pd> pd_;
  hw::DmaBuffer slots_;
  std::unique_ptr<verbs::Mr> mr_;
  std::unique_ptr<verbs::Cq> send_cq_;
  std::unique_ptr<verbs::Cq> receive_cq_;
  std::unique_ptr<verbs::Qp> qp_;
  std::shared_ptr<device::Listener> listener_;
  std::optional<Keys> keys_;  // The QP is ready if it has them.
  std::vector<Unposted> unposted_;
  u32 next_slot_ = 0;
  u64 added_ = 0;
  u64 completed_ = 0;
};

}  // namespace uhca::daemon
