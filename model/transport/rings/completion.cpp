#include "model/transport/rings/completion.h"

#include "model/transport/rings/event.h"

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
  if (solicited || !arming.solicited_only) raise_event(worker, adapter, cq, index + 1);
}

}  // namespace uhca::model
