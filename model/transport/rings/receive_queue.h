// Finding the receive WQE for a message, in the QP's own queue or in an SRQ.
#pragma once

#include "model/memory/buffer.h"
#include "model/transport/rings/completion.h"

namespace uhca::model {

// A receive WQE stays the QP's next one until a completion commits `after`.
struct Posted {
  const u8* scatter_list = nullptr;
  u16 counter = 0;
  ReceiveCursor after{};
};

// A cursor remembers how many WQEs were posted, so that the record is seldom read. ThreadSanitizer
// cannot follow that count from the daemon or another thread, so under it each thread reads the
// record for itself.
template <class Ring>
UHCA_INLINE Step view_posted(Worker& worker, const Ring& ring, u32 index, const u8*& wqe) {
  if (u32 posted = 0; kSanitizesThreads) STEP(ring.read_counter(worker, posted));
  return ring.view(worker, index, worker.receive_wqe, wqe);
}

template <class Ring>
UHCA_INLINE Step peek_own_queue(Worker& worker, const Qp& qp, const Ring& ring, Posted& posted) {
  const ReceiveCursor cursor = qp.cursor.load(std::memory_order_acquire);
  u32 known = cursor.posted();
  if (cursor.taken() == known) [[unlikely]] {
    STEP(ring.read_counter(worker, known));
    if (cursor.taken() == static_cast<u16>(known)) return Step::kEmpty;
  }
  STEP(view_posted(worker, ring, cursor.taken(), posted.scatter_list));
  __builtin_prefetch(posted.scatter_list + 128);  // The owner wrote the later WQEs on another core.
  posted.counter = cursor.taken();
  posted.after = ReceiveCursor::at(cursor.taken() + 1, known);
  return Step::kDone;
}

// Finds the WQE of an SRQ that a QP with this cursor holds, unless that is `wqe` already.
template <class Ring>
UHCA_INLINE Step peek_held(Worker& worker, ReceiveCursor held, const Ring& ring, Posted& posted,
                           const u8* wqe = nullptr) {
  if (wqe == nullptr) STEP(view_posted(worker, ring, held.held_index(), wqe));
  posted = {wqe + sizeof(mlx5_wqe_srq_next_seg), held.held_index(),
            ReceiveCursor::at(held.taken())};
  return Step::kDone;
}

[[gnu::cold, gnu::noinline]] void report_limit(Worker& worker, AdapterState& adapter, Srq& srq);

// The holder of an SRQ's claim calls this to hand the first WQE to the QP, unless the QP holds one
// already. `held` is then the QP's cursor. `wqe` is set only if one is handed over.
template <class Ring>
UHCA_INLINE Step take_from_srq(Worker& worker, AdapterState& adapter, Qp& qp, Srq& srq,
                               const Ring& ring, ReceiveCursor& held, const u8*& wqe) {
  held = qp.cursor.load(std::memory_order_acquire);
  if (held.holds()) [[unlikely]]
    return Step::kDone;
  const SrqCursor cursor = srq.cursor.load(std::memory_order_acquire);
  u32 known = cursor.posted();
  bool below_limit = false;
  if (const u16 limit = srq.limit.load(std::memory_order_relaxed);
      static_cast<u16>(known - cursor.taken()) <= limit) [[unlikely]] {
    STEP(ring.read_counter(worker, known));
    const u16 left = known - cursor.taken();
    if (left == 0) return Step::kEmpty;
    below_limit = left <= limit;
  }
  STEP(view_posted(worker, ring, cursor.head(), wqe));
  const u16 next = srq.config.cyclic
                       ? cursor.head() + 1
                       : load_be<u16>(wqe + offsetof(mlx5_wqe_srq_next_seg, next_wqe_index));
  __builtin_prefetch(ring.find(worker, next));

  const SrqCursor moved = SrqCursor::at(next, cursor.taken() + 1, known);
  held = held.holding(adapter.number_of(srq), cursor.head());
  STEP(worker.store_words<Ring::kPace>(&srq.commit, moved.bits, qp.number, qp.receive_epoch.load(),
                                       held.bits));
  STEP(worker.store<Ring::kPace>(srq.cursor, moved));
  if (below_limit) [[unlikely]]
    report_limit(worker, adapter, srq);
  // That store committed, so this one may fail only if the lease is gone and an heir will make it.
  return worker.store(qp.cursor, held);
}

// Returns the SRQ that a QP's next message goes to, or null. The message names `xrc_srq`.
inline Srq* srq_for(AdapterState& adapter, const Qp& qp, SrqNumber xrc_srq) {
  switch (qp.config.receive_source) {
    case ReceiveSource::kSrq:
      return &adapter.srq(qp.config.srq);
    case ReceiveSource::kXrcSrq:
      return &adapter.srq(xrc_srq);
    default:
      return nullptr;
  }
}

inline Cq& receive_cq_for(AdapterState& adapter, const Qp& qp, const Srq* srq) {
  return adapter.cq(srq != nullptr && srq->config.xrc ? srq->config.cq : qp.config.receive_cq);
}

// A posted WQE, as the general path sees it.
struct Receive : Posted {
  Buffer buffer;
  u64 capacity = 0;
  u32 user_index = 0;
};

Step next_receive(Worker& worker, AdapterState& adapter, Qp& qp, Srq* srq, Receive& receive);

// Takes the SRQ's claim and calls take_from_srq(), unless the QP holds a WQE already.
[[gnu::noinline]] Step claim_and_take(Worker& worker, AdapterState& adapter, Qp& qp, Srq& srq,
                                      const u8*& wqe);

// Finishes what the last holder of an SRQ's claim left.
Step settle_srq(Worker& worker, AdapterState& adapter, Srq& srq);

}  // namespace uhca::model
