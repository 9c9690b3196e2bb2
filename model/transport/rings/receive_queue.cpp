#include "model/transport/rings/receive_queue.h"

namespace uhca::model {
namespace {

// A scatter list ends with its WQE, or at the first segment with the invalid key and no length.
void measure(Receive& receive, u32 bytes) {
  const auto* segments = reinterpret_cast<const mlx5_wqe_data_seg*>(receive.scatter_list);
  u32 count = 0;
  receive.capacity = 0;
  for (; count < bytes / sizeof *segments; ++count) {
    const u32 size = segment_size(segments[count]);
    if (size == 0 && big_endian(segments[count].lkey) == MLX5_INVALID_LKEY) break;
    receive.capacity += size;
  }
  receive.buffer.segments = segments;
  receive.buffer.count = count;
}

// The claim's last holder committed if and only if the SRQ's cursor has moved.
Step claim_srq(Worker& worker, AdapterState& adapter, Srq& srq) {
  bool inherited = false;
  STEP(acquire(worker, srq.claim, inherited));
  if (!inherited) return Step::kDone;
  const SrqCommit commit = srq.commit;
  Qp& qp = adapter.qps[commit.qp % adapter.qps.size()];
  worker.join(qp.users);
  const bool committed = commit.qp != 0 && srq.cursor.load() == commit.cursor;
  // The daemon settles a QP's own SRQ during its reset. An XRC QP has none, so it is left alone.
  const bool resetting = srq.config.xrc && qp.state.load() == QpState::kReset;
  const bool unfinished = committed && !resetting &&
                          qp.cursor.load() == ReceiveCursor::at(commit.held.taken() - 1) &&
                          qp.receive_epoch.load() == commit.epoch;
  return unfinished ? worker.store(qp.cursor, commit.held) : Step::kDone;
}

}  // namespace

void report_limit(Worker& worker, AdapterState& adapter, Srq& srq) {
  srq.below_limit.store(true);
  alert(worker, adapter, adapter.alerted_srqs, adapter.number_of(srq));
}

Step claim_and_take(Worker& worker, AdapterState& adapter, Qp& qp, Srq& srq, const u8*& wqe) {
  worker.join(srq.users);
  ReceiveCursor held = qp.cursor.load(std::memory_order_acquire);
  if (held.holds()) return Step::kDone;
  STEP(claim_srq(worker, adapter, srq));
  const Step step = take_from_srq(worker, adapter, qp, srq, ring_of(adapter, srq), held, wqe);
  // The heir of a biased claim finds a commit that was finished long ago. Only the QP's cursor says
  // so, and an XRC QP's cursor may have come round to its old value through other SRQs.
  if (step != Step::kDone || srq.config.xrc || !worker.earns(srq.claim.bias, Claimable::kSrq))
    release(worker, srq.claim);
  return step;
}

Step next_receive(Worker& worker, AdapterState& adapter, Qp& qp, Srq* srq, Receive& receive) {
  receive.user_index = qp.config.user_index;
  receive.buffer.accessor = {&adapter, &qp, qp.config.pd, Right::kLocalWrite};
  if (qp.config.receive_source == ReceiveSource::kOwnQueue) [[likely]] {
    STEP(peek_own_queue(worker, qp, receive_ring(adapter, qp), receive));
    measure(receive, 1U << qp.config.log_rq_stride);
    return Step::kDone;
  }
  if (srq == nullptr) return Step::kEmpty;
  const u8* wqe = nullptr;
  STEP(claim_and_take(worker, adapter, qp, *srq, wqe));
  STEP(peek_held(worker, qp.cursor.load(std::memory_order_acquire), ring_of(adapter, *srq), receive,
                 wqe));
  measure(receive, (1U << srq->config.log_stride) - sizeof(mlx5_wqe_srq_next_seg));
  receive.buffer.accessor.pd = srq->config.pd;
  if (srq->config.xrc) receive.user_index = srq->config.user_index;
  return Step::kDone;
}

Step settle_srq(Worker& worker, AdapterState& adapter, Srq& srq) {
  STEP(claim_srq(worker, adapter, srq));
  release(worker, srq.claim);
  return Step::kDone;
}

}  // namespace uhca::model
