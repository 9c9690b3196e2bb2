// A *claim* is the right to run a send queue, add to a CQ, take from an SRQ or land a stage.
//
// Invariant: at most one worker that can still store holds a claim, and nobody depends on it to go
// on. A claim names its holder's lease (worker.h), and is in one of four states:
//
//   free     Anyone takes it, with one exchange.
//   held     Others find it busy, and leave their work to the daemon.
//   biased   The same, but the holder is between doorbells (bias.h). The daemon revokes its lease.
//   void     The holder's lease has ended, so the next worker inherits the claim.
//
// Proof for a CQ or SRQ. An update first describes itself in the object's `commit`, then makes one
// committing store, and then does the rest. Every one of these stores needs the lease, so none
// follows the inheritance. The heir looks for the committing store. If that is absent, nothing has
// happened. If it is there, `commit` is whole, and the heir does the rest again.
//
// A send queue's state is changed by plain stores. So its claim becomes void only once the holder's
// thread is also outside that queue, and a thread that is stopped inside delays that queue alone.
#pragma once

#include "model/shared/worker.h"

namespace uhca::model {

inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

UHCA_INLINE bool holds(const Worker& worker, const Claim& claim) {
  return claim.word.load(std::memory_order_relaxed).holder() == worker.lease();
}

// `inherited` says that the claim was void, so the caller must finish the last holder's update.
inline Step acquire(Worker& worker, Claim& claim, bool& inherited) {
  // A running holder needs far less time than this. One that is not running is left to the daemon.
  constexpr int kPatience = 128;
  inherited = false;
  ClaimWord seen = claim.word.load(std::memory_order_relaxed);
  if (seen.holder() == worker.lease()) return Step::kDone;
  for (int attempt = 0; attempt < kPatience; ++attempt) {
    if (seen.holder() != 0 && worker.may_store(seen.holder())) [[unlikely]] {
      relax_cpu();
      seen = claim.word.load(std::memory_order_relaxed);
    } else if (claim.word.compare_exchange_strong(seen, seen.held_by(worker.lease()))) [[likely]] {
      inherited = seen.holder() != 0;
      return Step::kDone;
    }
  }
  claim.bias.contest();
  worker.rival = worker_in(seen.holder());
  return Step::kBusy;
}

// A worker that has lost its lease stores nothing here, and so leaves the claim void.
inline void release(Worker& worker, Claim& claim) {
  worker.store(claim.word, claim.word.load(std::memory_order_relaxed).held_by(0));
}

// SendState::holder is zero, a lease, a lease with kBiased, or kDaemon.
inline constexpr u64 kBiased = u64{1} << 63;
inline constexpr u64 kDaemon = u64{1} << 62;

// WorkerSlot::inside has this value while a thread is in the QP's send queue.
constexpr u64 queue_id(u32 adapter, u32 qp) { return u64{adapter} << 24 | qp; }

// Gives the send queue's claim to `holder`, if it is free, void or the same thread's.
inline bool claim_queue(const Worker& worker, const AdapterState& adapter, Qp& qp, u64 holder) {
  u64 present = qp.send.holder.load();
  const u64 lease = present & ~kBiased;
  const WorkerSlot& slot = worker.fabric().workers[lease % kMaxWorkers];
  const bool free = present == 0 ||
                    (holder != kDaemon && lease % kMaxWorkers == holder % kMaxWorkers) ||
                    (present != kDaemon && !worker.may_store(lease) &&
                     slot.inside.load() != queue_id(adapter.index, qp.number));
  return free && qp.send.holder.compare_exchange_strong(present, holder);
}

// Enters the engine with the send queue's claim, unless another thread has that.
inline bool enter_queue(Worker& worker, const AdapterState& adapter, Qp& qp) {
  worker.enter(queue_id(adapter.index, qp.number));
  // The exchange orders the entry before the look at the lease, and before every check after that.
  while (claim_queue(worker, adapter, qp, worker.lease())) {
    if (worker.has_lease()) [[likely]]
      return true;
    worker.renew();
  }
  worker.leave();
  return false;
}

// The worker calls this before it leaves the engine. `emptied` says that nothing in the queue waits
// or is half sent. Returns whether the claim stays with the worker, biased.
inline bool release_queue(Worker& worker, Qp& qp, bool emptied) {
  const bool biased = worker.earns(qp.send.bias, Claimable::kSendQueue, emptied);
  if (biased) worker.expect_unfenced_entry();
  qp.send.holder.store(biased ? worker.lease() | kBiased : 0, std::memory_order_release);
  return biased;
}

}  // namespace uhca::model
