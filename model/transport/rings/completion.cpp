#include "model/transport/rings/completion.h"

#if defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#endif

#include "base/prefetch.h"
#include "model/shared/clock.h"

namespace uhca::model {

u64 CqWriter::slot_offset(u32 index) const {
  return u64{index & ((1U << cq_.config.log_size) - 1)} << cq_.config.log_stride;
}

Step CqWriter::open() {
  worker_.join(cq_.users);
  const CqStatus status = cq_.status.load(std::memory_order_acquire);
  if (status != CqStatus::kReady &&
      (status == CqStatus::kUnusable || worker_.privileges() == nullptr)) [[unlikely]] {
    return worker_.refuse(
        {.cause = Cause::kCqUnusable, .key = static_cast<u32>(&cq_ - adapter_.cqs.data())});
  }
  Claimed claim;
  STEP(acquire(worker_, cq_.claim, claim));
  producer_ = claim.counter;
  if (!claim.inherited) [[likely]]
    return Step::kDone;
  const Step step = recover(worker_, adapter_, cq_);
  producer_ = cq_.claim.word.load().counter;
  return step;
}

// On a writer of its own, so that the caller's can stay in registers.
Step CqWriter::recover(Worker& worker, AdapterState& adapter, Cq& cq) {
  CqWriter writer(worker, adapter, cq);
  writer.producer_ = cq.claim.word.load().counter;
  return writer.recover();
}

// The last holder committed if and only if its CQE is in the ring.
Step CqWriter::recover() {
  u8 scratch = 0;
  const u8* op_own = nullptr;
  const u64 offset = slot_offset(producer_) + (u64{1} << cq_.config.log_stride) - 1;
  STEP(view_ring(worker_, adapter_, cq_.ring, offset, {&scratch, 1}, op_own));
  const u8 last_byte = *op_own;
  if (!is_written(last_byte, owner_bit())) return Step::kDone;
  const ReceiveCommit commit = cq_.commit;
  const Qp& qp = adapter_.qps[commit.qp % adapter_.qps.size()];
  worker_.join(qp.users);
  if (std::bit_cast<u64>(qp.sequence.load()) == std::bit_cast<u64>(commit.before)) {
    STEP(finish(commit));
  }
  producer_ = (producer_ + 1) & kCounterMask;
  const bool failure = !hw::is_withheld(last_byte) && last_byte >> 4 >= MLX5_CQE_REQ_ERR;
  if ((last_byte & kSolicitedCqe) != 0 || failure) cq_.solicited_through.store(producer_);
  return worker_.store(cq_.claim.word, ClaimWord{worker_.token(), producer_});
}

// The sequence goes last: a requester that finds the PSN it expects may trust the cursor too.
Step CqWriter::finish(const ReceiveCommit& commit) {
  if (commit.qp == 0) return Step::kDone;
  Qp& qp = adapter_.qps[commit.qp % adapter_.qps.size()];
  STEP(worker_.store(qp.cursor, commit.cursor));
  return worker_.store(qp.sequence, commit.after);
}

Step CqWriter::check_unpolled(u32 log_entries) {
  const auto full = [&](u32 consumed) { return unpolled(producer_, consumed) >> log_entries != 0; };
  if (!full(cq_.consumed)) [[likely]]
    return Step::kDone;
  u32 consumed = 0;
  STEP(read_record(worker_, adapter_, cq_.record, 0, consumed));
  return full(consumed) ? Step::kEmpty : worker_.store(cq_.consumed, u64{consumed});
}

Step CqWriter::make_room() {
  if (cq_.config.ignore_overrun) return Step::kDone;
  if (const Step step = check_unpolled(cq_.config.log_size); step != Step::kEmpty) return step;
  return worker_.refuse(
      {.cause = Cause::kCqOverrun, .key = static_cast<u32>(&cq_ - adapter_.cqs.data())});
}

Step CqWriter::publish(Completion& completion, const ReceiveCommit& commit, bool solicited,
                       bool withhold) {
  mlx5_cqe64& cqe = completion.cqe;
  const u8 opcode = cqe.op_own >> 4;
  // An error CQE keeps its syndromes where the time would be.
  if (opcode < MLX5_CQE_REQ_ERR) cqe.timestamp = big_endian(device_clock(worker_.fabric()));
  const bool wide = (cqe.op_own & MLX5_INLINE_SCATTER_64) != 0;
  cqe.op_own = (cqe.op_own & ~MLX5_CQE_OWNER_MASK) | owner_bit();
  if (withhold) store_be<u16>(&cqe.signature, withheld_ending(cqe.op_own));

  const auto commit_point = [&] {
    STEP(make_room());
    STEP(commit.qp != 0 ? worker_.put(&cq_.commit, commit) : worker_.store(cq_.commit.qp, u64{0}));
    const u64 end = slot_offset(producer_) + (u64{1} << cq_.config.log_stride);
    u8* ring = direct_address(worker_, cq_.ring.direct);
    if (ring == nullptr) [[unlikely]] {
      const ConstBytes bytes = wide ? bytes_of(completion) : bytes_of(cqe);
      return write_ring_slowly(worker_, adapter_, cq_.ring, end - bytes.size(), bytes);
    }
#if defined(__SANITIZE_THREAD__)
    __tsan_release(ring + end - 1);
#endif
    // The poller's core has the slots ahead, from their last lap.
    prefetch_to_write(ring + slot_offset(producer_ + 4));
    return wide ? worker_.put(ring + end - 128, completion) : worker_.put(ring + end - 64, cqe);
  };
  if (const Step step = commit_point(); step != Step::kDone) [[unlikely]] {
    close();
    return step;
  }

  finish(commit);
  conclude(solicited);
  return Step::kDone;
}

void CqWriter::conclude(bool solicited) {
  const u32 next = (producer_ + 1) & kCounterMask;
  if (solicited) cq_.solicited_through.store(next, std::memory_order_relaxed);
  // arm_cq() arms the CQ and then looks at the claim, and we took the claim before this load. So
  // either we see the arming, or arm_cq() sees a holder and has the daemon take the claim away. A
  // thread that keeps the claim therefore need not look at the arming again.
  const Arming arming = cq_.arming.load(std::memory_order_relaxed);
  if (arming.armed) cq_.claim.tenure.contest();
  release(worker_, cq_.claim, next, !arming.armed && worker_.earns(cq_.claim.tenure));
  if (arming.armed && (solicited || !arming.solicited_only)) [[unlikely]] {
    alert(worker_, adapter_, adapter_.alerted_cqs, &cq_ - adapter_.cqs.data());
  }
}

bool event_due(const Cq& cq, Arming arming, u32 producer) {
  const u32 unseen = (producer - arming.consumed) & kCounterMask;
  const u32 solicited = (cq.solicited_through.load() - arming.consumed) & kCounterMask;
  // A consumer may be one ahead of a producer that has yet to release its claim.
  if (!arming.armed || unseen == 0 || unseen > kCounterMask / 2) return false;
  return !arming.solicited_only || (solicited != 0 && solicited <= unseen);
}

[[gnu::noinline]] void arm_cq(Worker& worker, AdapterState& adapter, u32 uar, u64 stored) {
  const u64 doorbell = big_endian(stored);
  const u32 command = doorbell >> 32;
  const u32 number = doorbell & 0xffffff;
  if (number >= adapter.cqs.size()) return;
  Cq& cq = adapter.cqs[number];
  if (cq.status.load() == CqStatus::kUnusable || cq.config.uar != uar) return;

  Arming wanted{.consumed = command & kCounterMask,
                .sequence = command >> 28 & 3,
                .solicited_only = (command & MLX5_CQ_DB_REQ_NOT_SOL) != 0,
                .armed = 1};
  Arming current = cq.arming.load();
  do {
    // The event for this sequence number has been sent, and the driver has yet to take it.
    if (!current.armed && current.sequence == wanted.sequence) return;
    if (current.armed && !current.solicited_only) wanted.solicited_only = 0;
    // As the context's last_notified_index does: a program that arms before it polls gets no second
    // event for the same completions.
    const auto ahead = [command](u32 counter) { return (counter - command) & kCounterMask; };
    const bool announced = ahead(current.consumed) <= ahead(cq.claim.word.load().counter) &&
                           ahead(current.consumed) <= kCounterMask / 2;
    wanted.consumed = announced ? current.consumed : command & kCounterMask;
  } while (!cq.arming.compare_exchange_weak(current, wanted));

  const ClaimWord claim = cq.claim.word.load();
  if (claim.holder != 0 || event_due(cq, wanted, claim.counter)) {
    alert(worker, adapter, adapter.alerted_cqs, number);
  }
}

}  // namespace uhca::model
