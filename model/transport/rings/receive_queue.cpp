#include "model/transport/rings/receive_queue.h"

namespace uhca::model {
namespace {

constexpr u32 kSegmentBytes = sizeof(mlx5_wqe_data_seg);

// A scatter list ends with its WQE, or at the first segment with the invalid key and no length.
void describe_scatter(const u8* wqe, u32 bytes, Receive& receive) {
  const auto* segments = reinterpret_cast<const mlx5_wqe_data_seg*>(wqe);
  u32 count = 0;
  receive.capacity = 0;
  for (; count < bytes / kSegmentBytes; ++count) {
    const u32 size = segment_size(segments[count]);
    if (size == 0 && big_endian(segments[count].lkey) == MLX5_INVALID_LKEY) break;
    receive.capacity += size;
  }
  receive.buffer.segments = segments;
  receive.buffer.count = count;
}

Step from_own_queue(Worker& worker, AdapterState& adapter, Qp& qp, Receive& receive) {
  ReceiveCursor cursor = qp.cursor.load(std::memory_order_acquire);
  if (cursor.taken == cursor.index) {
    u32 posted = 0;
    STEP(read_record(worker, adapter, qp.record, MLX5_RCV_DBR, posted));
    cursor.index = posted;
    if (cursor.taken == cursor.index) return Step::kEmpty;
  }
  const u32 stride = 1U << qp.config.log_rq_stride;
  const u32 mask = (1U << qp.config.log_rq_size) - 1;
  const u8* wqe = nullptr;
  STEP(view_ring(worker, adapter, qp.ring, u64{cursor.taken & mask} * stride,
                 std::span(worker.receive_wqe).first(stride), wqe));
  // The owner wrote the later WQEs on another core.
  __builtin_prefetch(wqe + 128);
  describe_scatter(wqe, stride, receive);
  receive.buffer.accessor = {&adapter, &qp, qp.config.pd, Right::kLocalWrite};
  receive.user_index = qp.config.user_index;
  receive.counter = cursor.taken++;
  receive.after = cursor;
  return Step::kDone;
}

Step view_srq_wqe(Worker& worker, AdapterState& adapter, const Srq& srq, u16 index,
                  const u8*& wqe) {
  const u32 stride = 1U << srq.config.log_stride;
  const u32 mask = (1U << srq.config.log_size) - 1;
  return view_ring(worker, adapter, srq.ring, u64{index & mask} * stride,
                   std::span(worker.receive_wqe).first(stride), wqe);
}

// The last holder committed if and only if the SRQ's cursor has moved.
Step claim_srq(Worker& worker, AdapterState& adapter, Srq& srq) {
  Claimed claim;
  STEP(acquire(worker, srq.claim, claim));
  if (!claim.inherited) return Step::kDone;
  const SrqCommit commit = srq.commit;
  Qp& qp = adapter.qps[commit.qp % adapter.qps.size()];
  worker.join(qp.users);
  const bool committed =
      commit.qp != 0 && std::bit_cast<u64>(srq.cursor.load()) == std::bit_cast<u64>(commit.cursor);
  // The daemon settles a QP's own SRQ during its reset. An XRC QP has none, so it is left alone.
  const bool resetting = srq.config.xrc && qp.state.load() == QpState::kReset;
  if (committed && !resetting &&
      std::bit_cast<u64>(qp.cursor.load()) == std::bit_cast<u64>(commit.before) &&
      qp.receive_epoch.load() == commit.epoch) {
    return worker.store(qp.cursor, commit.after);
  }
  return Step::kDone;
}

// With the claim held, moves the WQE at the head of the SRQ into the QP's hands.
Step take_head(Worker& worker, AdapterState& adapter, Qp& qp, Srq& srq) {
  const ReceiveCursor before = qp.cursor.load(std::memory_order_acquire);
  if (before.holding != 0) return Step::kDone;

  SrqCursor cursor = srq.cursor.load(std::memory_order_acquire);
  const u16 limit = srq.limit.load(std::memory_order_relaxed);
  if (static_cast<u16>(cursor.posted - cursor.taken) <= limit) {
    u32 posted = 0;
    STEP(read_record(worker, adapter, srq.record, 0, posted));
    cursor.posted = posted;
    if (cursor.taken == cursor.posted) return Step::kEmpty;
  }
  const u8* wqe = nullptr;
  STEP(view_srq_wqe(worker, adapter, srq, cursor.head, wqe));

  const u16 number = &srq - adapter.srqs.data();
  const u16 next = load_be<u16>(wqe + offsetof(mlx5_wqe_srq_next_seg, next_wqe_index));
  if (const u8* ring = direct_address(worker, srq.ring.direct)) {
    __builtin_prefetch(ring + (u64{next} << srq.config.log_stride));  // its owner's core has it
  }
  const SrqCommit commit{
      .qp = qp.number,
      .epoch = qp.receive_epoch.load(),
      .cursor = {next, static_cast<u16>(cursor.taken + 1), cursor.posted},
      .before = before,
      .after = {static_cast<u16>(before.taken + 1), cursor.head, number, 1},
  };
  STEP(worker.copy(&srq.commit, &commit, sizeof commit));
  STEP(worker.store(srq.cursor, commit.cursor));
  if (static_cast<u16>(commit.cursor.posted - commit.cursor.taken) < limit) [[unlikely]] {
    srq.below_limit.store(true);
    alert(worker, adapter, adapter.alerted_srqs, number);
  }
  return worker.store(qp.cursor, commit.after);
}

[[gnu::noinline]] Step from_srq(Worker& worker, AdapterState& adapter, Qp& qp, Srq& srq,
                                Receive& receive) {
  worker.join(srq.users);
  if (qp.cursor.load(std::memory_order_acquire).holding == 0) {
    STEP(claim_srq(worker, adapter, srq));
    const Step step = take_head(worker, adapter, qp, srq);
    // A kept claim is inherited with its last commit long done. Only the QP's cursor tells, and an
    // XRC QP's may come round to the same value through other SRQs.
    release(worker, srq.claim, 0,
            step == Step::kDone && !srq.config.xrc && worker.earns(srq.claim.tenure));
    STEP(step);
  }
  const ReceiveCursor cursor = qp.cursor.load(std::memory_order_acquire);
  const u8* wqe = nullptr;
  STEP(view_srq_wqe(worker, adapter, srq, cursor.index, wqe));
  describe_scatter(wqe + sizeof(mlx5_wqe_srq_next_seg),
                   (1U << srq.config.log_stride) - sizeof(mlx5_wqe_srq_next_seg), receive);
  receive.buffer.accessor = {&adapter, &qp, srq.config.pd, Right::kLocalWrite};
  receive.user_index = srq.config.xrc ? srq.config.user_index : qp.config.user_index;
  receive.counter = cursor.index;
  receive.after = {.taken = cursor.taken};
  return Step::kDone;
}

}  // namespace

Step next_receive(Worker& worker, AdapterState& adapter, Qp& qp, Srq* srq, Receive& receive) {
  if (qp.config.receive_source == ReceiveSource::kOwnQueue) [[likely]] {
    return from_own_queue(worker, adapter, qp, receive);
  }
  if (srq == nullptr) return Step::kEmpty;
  Receive shared;  // so that `receive` need not be in memory
  const Step step = from_srq(worker, adapter, qp, *srq, shared);
  receive = shared;
  return step;
}

Step settle_srq(Worker& worker, AdapterState& adapter, Srq& srq) {
  STEP(claim_srq(worker, adapter, srq));
  return release(worker, srq.claim, 0);
}

}  // namespace uhca::model
