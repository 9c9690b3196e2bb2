#include "verbs/datapath/completion_queue.h"

#include <thread>

#include "verbs/datapath/wide_ring.h"

namespace uhca::verbs {
namespace {

template <class Condition>
bool wait_for(std::chrono::milliseconds patience, Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  return true;
}

}  // namespace

void CqRing::clear() const {
  for (u32 i = 0; i < size; ++i) std::atomic_ref(entries[i].op_own).store(MLX5_CQE_INVALID << 4);
}

void CqRing::put(u64 count, const mlx5_cqe64& cqe) const {
  const u8 op_own = (cqe.op_own & ~MLX5_CQE_OWNER_MASK) | ((count & size) != 0);
  std::memcpy(&at(count), &cqe, offsetof(mlx5_cqe64, op_own));
  std::atomic_ref(at(count).op_own).store(op_own, std::memory_order_release);
}

template <class Doorbell, class Sharing>
int CompletionQueue::poll_wide(CompletionQueue& cq, int count, ibv_wc* wc) noexcept {
  cq.wide_->catch_up();
  return poll_as<Doorbell, Sharing>(cq, count, wc);
}

CompletionQueue::CompletionQueue(const CompletionQueueLayout& layout)
    : ring_(layout.ring),
      record_(layout.record),
      queues_(layout.queues),
      keys_(layout.keys),
      failure_(layout.failure),
      solitude_(layout.exclusive),
      uar_(layout.uar),
      wide_(layout.wide) {
  poll_ = hw::with_doorbell(uar_, [&]<class Doorbell>(Doorbell) {
    if (wide_ != nullptr)
      return Dispatch<Poll>(layout.exclusive, poll_wide<Doorbell, Shared>,
                            poll_wide<Doorbell, Exclusive>);
    return Dispatch<Poll>(layout.exclusive, poll_as<Doorbell, Shared>,
                          poll_as<Doorbell, Exclusive>);
  });
}

void CompletionQueue::arm(bool solicited_only) {
  const u32 request = (events_.load() & 3) << 28 | (consumed() & 0xffffff) |
                      (solicited_only ? MLX5_CQ_DB_REQ_NOT_SOL : MLX5_CQ_DB_REQ_NOT);
  std::atomic_ref(record_->arm).store(big_endian(request), std::memory_order_release);
  // The device recovers a lost doorbell from the record.
  hw::order_writes_before_doorbell();
  hw::with_doorbell(uar_, [&]<class Doorbell>(Doorbell) {
    Doorbell::write64(uar_, hw::kUarCqDoorbell, big_endian(u64{request} << 32 | number_));
  });
}

std::optional<mlx5_cqe64> CompletionQueue::peek() const {
  const u64 first = consumed();
  const CqRing& ring = *ring_.load(std::memory_order_acquire);
  if (u8 op_own; !ring.is_ready(first, op_own)) return std::nullopt;
  hw::order_reads_from_device();
  return ring.at(first);
}

bool CompletionQueue::enter_as_guest() {
  ++guests_;
  if (!frozen_) return true;
  --guests_;
  return false;
}

int CompletionQueue::try_flush(int count, ibv_wc* wc) noexcept {
  if (!residence_.try_enter()) return 0;
  const int flushed = flush(count, wc);
  residence_.leave();
  return flushed;
}

int CompletionQueue::flush(int count, ibv_wc* wc) {
  int flushed = 0;
  if (guests_ != 0 || has_entry()) return 0;
  queues_->for_each(this, [&](WorkQueue& queue) {
    if (queue.kind() == WorkQueue::Kind::kSharedReceive) return true;  // never flushed
    for (u64 wr_id; flushed < count && queue.abandon_oldest(wr_id);) {
      wc[flushed++] = {.wr_id = wr_id,
                       .status = IBV_WC_WR_FLUSH_ERR,
                       .opcode = queue.kind() == WorkQueue::Kind::kSend ? IBV_WC_SEND : IBV_WC_RECV,
                       .qp_num = queue.number()};
    }
    return flushed < count;
  });
  return flushed;
}

bool CompletionQueue::freeze(std::chrono::milliseconds patience) {
  if (!wait_for(patience, [&] { return residence_.try_enter(); })) return false;
  frozen_ = true;
  if (wide_ != nullptr) wide_->catch_up();
  ask_for_withheld(ring_.load()->size);
  if (wait_for(patience, [&] { return guests_ == 0; })) return true;
  thaw();
  return false;
}

void CompletionQueue::thaw() {
  frozen_ = false;
  residence_.leave();
}

u32 CompletionQueue::unpolled() const {
  const CqRing& ring = *ring_;
  u32 count = 0;
  for (u8 op_own; count < ring.size && ring.is_ready(consumed() + count, op_own);) ++count;
  hw::order_reads_from_device();
  return count;
}

// The entries that stay move towards the newest, and the consumer skips the gap.
void CompletionQueue::purge(u32 user_index) {
  const CqRing& ring = *ring_;
  const u64 first = consumed();
  u32 dropped = 0;
  for (u64 count = first + unpolled(); count-- > first;) {
    const mlx5_cqe64& cqe = ring.at(count);
    if ((big_endian(cqe.srqn_uidx) & 0xffffff) != user_index) {
      if (dropped != 0) ring.put(count + dropped, cqe);
      continue;
    }
    ++dropped;
    WorkQueue* queue = queues_->find(user_index, is_receive(cqe.op_own));
    if (queue != nullptr && queue->kind() == WorkQueue::Kind::kSharedReceive) {
      static_cast<SharedReceiveQueue*>(queue)->recycle(big_endian(cqe.wqe_counter));
    }
  }
  if (dropped == 0) return;
  hw::order_writes_for_device();
  set_consumed(first + dropped);
}

// The resize CQE takes a place in the device's count, so the unpolled entries move up by one.
bool CompletionQueue::move_to(const CqRing* ring) {
  const CqRing& old = *ring_;
  const u64 first = consumed();
  for (u64 count = first;; ++count) {
    u8 op_own;
    if (!wait_for(std::chrono::seconds(1), [&] { return old.is_ready(count, op_own); })) {
      return false;
    }
    hw::order_reads_from_device();
    if (op_own >> 4 == MLX5_CQE_RESIZE_CQ) break;
    ring->put(count + 1, old.at(count));
  }
  ring_ = ring;
  set_consumed(first + 1);
  return true;
}

}  // namespace uhca::verbs
