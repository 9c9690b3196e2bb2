// A DatagramQueue is an interface's UD queue pair, with its completion queues and its buffers.
#pragma once

#include "device/hca.h"
#include "ib/ipoib.h"

namespace uhca::daemon::ipoib {

struct Frame {
  ib::EtherType type{};
  ConstBytes payload;
  Lid source_lid{};
  QpNumber source_qp{};
};

// Where a frame goes.
struct Route {
  verbs::AddressHandle handle;
  QpNumber qp{};
};

class DatagramQueue {
 public:
  // The frames last until the callback returns.
  using Arrival = std::function<void(std::span<const Frame> frames)>;

  // This holds for the largest MTU that InfiniBand has.
  static constexpr size_t kLongestPayload = 4096 - ib::kIpoibHeaderBytes;

  static Result<std::unique_ptr<DatagramQueue>> create(device::HcaPort port, Arrival arrival);

  verbs::Qp& qp() { return *qp_; }
  Result<verbs::AddressHandle> make_handle(const ibv_ah_attr& address) const {
    return verbs::make_address_handle(*context_, address);
  }

  // Makes the QP ready. If it was so with other keys, the frames that are under way are lost.
  Result<> start(u16 pkey_index, u32 qkey);

  // Says whether the send queue is at least half empty.
  bool has_room();
  // Gives the room for a frame's payload, which leaves at the next flush(). It gives nothing if the
  // send queue is full.
  std::optional<Bytes> add(const Route& route, ib::EtherType type, size_t payload_bytes);
  void flush();

 private:
  struct Keys {
    bool operator==(const Keys&) const = default;

    u16 pkey_index = 0;
    u32 qkey = 0;
  };

  // The payload begins on a cache line.
  struct alignas(64) Slot {
    std::array<u8, 64 - sizeof(ibv_grh) - ib::kIpoibHeaderBytes> padding;
    std::array<u8, sizeof(ibv_grh)> grh;
    std::array<u8, ib::kIpoibHeaderBytes + kLongestPayload> frame;
  };

  struct Unposted {
    ibv_send_wr request;
    ibv_sge buffer;
    verbs::AddressHandle handle;
  };

  DatagramQueue(device::HcaPort port, Arrival arrival)
      : port_(port), arrival_(std::move(arrival)) {}
  Result<> reset(const Keys& keys);
  void recover(ibv_wc_status cause);
  void reap_sends();
  void receive();
  void repost(std::span<const ibv_wc> taken);
  Result<> post_receive(u64 index);
  // Those for receives come first.
  Slot& slot(u64 index) const { return reinterpret_cast<Slot*>(slots_.data())[index]; }

  device::HcaPort port_;
  Arrival arrival_;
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

}  // namespace uhca::daemon::ipoib
