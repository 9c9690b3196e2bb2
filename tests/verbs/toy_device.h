// One QP, one SRQ and one CQ in plain memory, with just enough of a device behind them to check
// what the driver writes.
#pragma once

#include <gtest/gtest.h>

#include <mutex>
#include <string>
#include <vector>

#include "verbs/datapath/completion_queue.h"

namespace uhca::verbs {

class ToyDevice final : public hw::UarTrap, public Explainer {
 public:
  static constexpr u32 kDepth = 8;
  static constexpr u32 kKey = 0x4200;

  ToyDevice() {
    cq_ring_.clear();
    send.accept_posts(true);
    receive.accept_posts(true);
    qp_index_ = *queues_.add({&send, &cq}, {&receive, &cq});
    srq_index_ = *queues_.add({}, {&shared, &cq});
    keys_.add(kKey, 0, sizeof inbox,
              {KeyDirectory::Backing::kHost, reinterpret_cast<u64>(inbox.data())});
  }

  // Completes the WQEs that the doorbell record announces.
  void write64(u32 /*offset*/, u64 stored) noexcept override {
    const std::lock_guard lock(mutex_);
    const u16 announced = record(MLX5_SND_DBR);
    ASSERT_LE(static_cast<u16>(announced - next_block_), kSendBlocks)
        << "the record went backwards";
    u64 last = 0;
    while (next_block_ != announced) {
      const u8* wqe = &send_ring_[next_block_ % kSendBlocks * kBlockBytes];
      ASSERT_EQ(load_be<u16>(wqe + 1), next_block_) << "a WQE was announced before it was written";
      std::memcpy(&last, wqe, sizeof last);
      fences.push_back(wqe[offsetof(mlx5_wqe_ctrl_seg, fm_ce_se)] & 0xe0);
      mlx5_cqe64 cqe{};
      cqe.sop_drop_qpn = big_endian<u32>(wqe[3] << 24);
      complete(cqe, MLX5_CQE_REQ << 4, qp_index_, next_block_);
      next_block_ += (wqe[7] + 3) / 4;
    }
    EXPECT_EQ(stored, last) << "the doorbell names the last WQE";
  }
  void write32(u32 /*offset*/, u32 /*stored*/) noexcept override { ADD_FAILURE(); }
  void idle() noexcept override { ++idle_calls; }
  void explain(std::string_view cause) override { explanations.emplace_back(cause); }

  // Delivers eight bytes in a CQE. False if no receive is posted.
  bool deliver(bool to_srq, u64 payload) {
    const std::lock_guard lock(mutex_);
    u16& taken = to_srq ? srq_taken_ : receives_taken_;
    if (taken == record(to_srq ? kSrqRecord : u32{MLX5_RCV_DBR})) return false;
    u16 counter = taken++;
    if (to_srq) counter = std::exchange(srq_head_, load_be<u16>(&srq_ring_[srq_head_ * 32 + 2]));
    mlx5_cqe64 cqe{};
    std::memcpy(&cqe, &payload, sizeof payload);
    cqe.byte_cnt = big_endian<u32>(sizeof payload);
    complete(cqe, MLX5_CQE_RESP_SEND << 4 | MLX5_INLINE_SCATTER_32, to_srq ? srq_index_ : qp_index_,
             counter);
    return true;
  }

  u32 consumed() { return big_endian(std::atomic_ref(cq_record_.consumer).load()); }

 private:
  static constexpr u32 kSendBlocks = 4 * kDepth;
  static constexpr u32 kSrqRecord = 2;

  u16 record(u32 which) { return big_endian(std::atomic_ref(records_[which]).load()); }

  // As DMA is, this is hidden from ThreadSanitizer: polls read CQEs that they may then lose.
  [[gnu::no_sanitize_thread]] static void write_entry(mlx5_cqe64& to, const mlx5_cqe64& from) {
    auto* bytes = reinterpret_cast<volatile u8*>(&to);
    for (size_t i = 0; i < sizeof from - 1; ++i) bytes[i] = reinterpret_cast<const u8*>(&from)[i];
  }

  void complete(mlx5_cqe64 cqe, u8 op_own, u32 user_index, u16 counter) {
    ASSERT_LT((produced_ - consumed()) & 0xffffff, cqes_.size()) << "the CQ overran";
    cqe.srqn_uidx = big_endian(user_index);
    cqe.wqe_counter = big_endian(counter);
    mlx5_cqe64& entry = cq_ring_.at(produced_);
    write_entry(entry, cqe);
    std::atomic_ref(entry.op_own).store(op_own | ((produced_++ & cq_ring_.size) != 0));
  }

  std::mutex mutex_;
  alignas(8) std::array<u8, kSendBlocks * kBlockBytes> send_ring_{};
  alignas(8) std::array<u8, kDepth * 16> receive_ring_{};
  alignas(8) std::array<u8, 2 * kDepth * 32> srq_ring_{};
  std::array<mlx5_cqe64, 2 * kDepth> cqes_{};
  std::array<u32, 3> records_{};
  CqRecord cq_record_{};
  CqRing cq_ring_{cqes_.data(), 2 * kDepth};
  QueueDirectory queues_;
  KeyDirectory keys_{nullptr};
  u32 qp_index_ = 0;
  u32 srq_index_ = 0;
  u32 produced_ = 0;
  u16 next_block_ = 0;
  u16 receives_taken_ = 0;
  u16 srq_taken_ = 0;
  u16 srq_head_ = 0;

 public:
  std::atomic<u32> failure{0};
  std::atomic<u32> idle_calls{0};
  std::vector<std::string> explanations;
  std::vector<u8> fences;  // of each send WQE
  std::array<u64, 256> inbox{};

  SendQueue send{
      {send_ring_.data(), kSendBlocks, 6, kDepth, 4, &records_[MLX5_SND_DBR], false, this},
      {.uar = {.trap = this}, .max_inline = 128, .signal_all = true, .windows = true}};
  ReceiveQueue receive{
      {receive_ring_.data(), kDepth, 4, kDepth, 1, &records_[MLX5_RCV_DBR], false, this}};
  SharedReceiveQueue shared{
      {srq_ring_.data(), kDepth, 5, kDepth - 1, 1, &records_[kSrqRecord], false, this}};
  CompletionQueue cq{{&cq_ring_, &cq_record_, {.trap = this}, false, &queues_, &keys_, &failure}};
};

}  // namespace uhca::verbs
