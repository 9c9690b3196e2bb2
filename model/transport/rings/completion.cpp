#include "model/transport/rings/completion.h"

namespace uhca::model {
namespace {

// The claim's last holder committed if and only if its CQE is in the ring.
[[gnu::noinline]] Step inherit(Worker& worker, AdapterState& adapter, Cq& cq) {
  const ClaimWord claim = cq.claim.word.load();
  std::array<u8, 128> scratch;
  const u8* entry = nullptr;
  STEP(ring_of(adapter, cq).view(worker, claim.counter(), scratch, entry));
  const u8 op_own = entry[(1U << cq.config.log_stride) - 1];
  if (!is_written(op_own, claim.counter() >> cq.config.log_size & 1)) return Step::kDone;

  const ReceiveCommit commit = cq.commit;
  Qp& qp = adapter.qps[commit.qp % adapter.qps.size()];
  worker.join(qp.users);
  if (commit.qp != 0 && qp.sequence.load() == commit.receipt.before) {
    STEP(apply<Pace::kGeneral>(worker, &qp, commit.receipt));
  }
  if (solicits(op_own)) cq.solicited_through.store(claim.counted().counter());
  return worker.store(cq.claim.word, claim.counted());
}

}  // namespace

Step claim_cq(Worker& worker, AdapterState& adapter, Cq& cq) {
  worker.join(cq.users);
  const CqStatus status = cq.status.load(std::memory_order_acquire);
  if (status != CqStatus::kReady &&
      (status == CqStatus::kUnusable || worker.privileges() == nullptr)) [[unlikely]] {
    return worker.refuse({.cause = Cause::kCqUnusable, .key = adapter.number_of(cq)});
  }
  bool inherited = false;
  STEP(acquire(worker, cq.claim, inherited));
  return inherited ? inherit(worker, adapter, cq) : Step::kDone;
}

// arm_cq() arms the CQ and then looks at the claim, and this worker took the claim before it looks
// at the arming. So either the worker sees the arming, or arm_cq() sees a holder and has the daemon
// take the claim away. The holder of a biased claim therefore need not look at the arming again.
void conclude(Worker& worker, AdapterState& adapter, Cq& cq, u32 index) {
  const Arming arming = cq.arming.load(std::memory_order_relaxed);
  if (!arming.armed) [[likely]] {
    if (!worker.earns(cq.claim.bias, Claimable::kCq)) release(worker, cq.claim);
    return;
  }
  const bool solicited = unpolled(cq.solicited_through.load(), index) == 1;
  cq.claim.bias.contest();
  release(worker, cq.claim);
  if (solicited || !arming.solicited_only)
    alert(worker, adapter, adapter.alerted_cqs, adapter.number_of(cq));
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
    // A program that arms before it polls gets no second event for the same completions. A card's
    // last_notified_index has this effect.
    const auto ahead = [command](u32 counter) { return (counter - command) & kCounterMask; };
    const bool announced = ahead(current.consumed) <= ahead(cq.claim.word.load().counter()) &&
                           ahead(current.consumed) <= kCounterMask / 2;
    wanted.consumed = announced ? current.consumed : command & kCounterMask;
  } while (!cq.arming.compare_exchange_weak(current, wanted));

  const ClaimWord claim = cq.claim.word.load();
  if (claim.holder() != 0 || event_due(cq, wanted, claim.counter())) {
    alert(worker, adapter, adapter.alerted_cqs, number);
  }
}

}  // namespace uhca::model
