// The supervisor's handling of errors: the failed WQE, the change of state, and the flush.
#include "model/transport/privileged/supervisor.h"
#include "model/transport/rings/receive_queue.h"
#include "model/transport/rings/stage.h"

namespace uhca::model {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFirstErrorWatch = 200us;
constexpr Duration kSlowestErrorWatch = 20ms;

void count_failed_send(AdapterState& adapter, const Qp& qp, u8 syndrome) {
  adapter.count(qp, QCounter::kFailedSends);
  switch (syndrome) {
    case MLX5_CQE_SYNDROME_WR_FLUSH_ERR:
      return adapter.count(qp, QCounter::kFlushedSends);
    case MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR:
      return adapter.count(qp, QCounter::kRemoteInvalidRequests);
    case MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR:
      return adapter.count(qp, QCounter::kRemoteAccessErrors);
    case MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR:
      return adapter.count(qp, QCounter::kRnrRetriesExceeded);
    case MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR:
      return adapter.count(qp, QCounter::kRetriesExceeded);
    default:
      return;
  }
}

// A doorbell record that announces more than the ring holds does not say where the WQEs end. The
// flush then stops at the first blank one.
bool announces_too_much(Core& core, const Qp& qp) {
  const AnyRing ring = send_ring(core.state, qp);
  u32 posted = 0;
  return ring.read_counter(core.worker, posted) != Step::kDone ||
         static_cast<u16>(posted - qp.send.head) > ring.mask + 1;
}

}  // namespace

// Afterwards no client is sending from the QP or delivering to it.
void Supervisor::stop(Qp& qp, QpState state) {
  qp.state.store(state);
  core_.engine.quiesce(qp.users.take());
  notes_[qp.number].wire.reset();
  release_sends(qp);
}

// Returns whether the requester has only met a page fault. It then hears no response until the
// driver has answered, and so starts again from the oldest packet that is unacknowledged.
bool Supervisor::await_page(Qp& qp) {
  DaemonWire& wire = *notes_[qp.number].wire;
  Transmission& sent = wire.transmission;
  if (core_.worker.fault.cause != Cause::kPageFault || sent.failure != 0 ||
      sent.phase == Transmission::Phase::kClosed || !page_faults_.suspend_sends(qp)) {
    return false;
  }
  sent.phase = Transmission::Phase::kOpen;
  sent.next = {qp.send.head, qp.send.head_psn, qp.send.delivered};
  sent.replies_due = 0;
  sent.timing = false;
  wire.set_timer(std::nullopt);
  return true;
}

void Supervisor::fail_send(Qp& qp) {
  if (fail_over(qp)) return;
  if (await_page(qp)) return;
  std::optional<DaemonWire>& wire = notes_[qp.number].wire;
  const SendFailure failure =
      explain_failure(routes_, qp, wire->transmission.failure, wire->umr_error());
  wire.reset();
  if (failure.syndrome == 0) return fail_with_cq(qp, Fault(core_.worker.fault));
  core_.explain(qp, failure.cause);
  count_failed_send(core_.state, qp, failure.syndrome);

  // The state changes first, so that whoever polls the error finds it.
  const bool fatal = reliable(transport_of(qp.config.service));
  qp.state.store(fatal ? QpState::kError : QpState::kSqError);
  core_.engine.invalidate_caches();
  core_.engine.insist([&] {
    static constexpr std::array<u8, MLX5_SEND_WQE_BB> kUnreadable{};
    Wqe wqe;
    if (fetch_wqe(core_.worker, core_.state, qp, qp.send.head, wqe) != Step::kDone)
      wqe = {kUnreadable.data()};
    return retire(core_.worker, core_.state, qp, wqe, qp.send.delivered, 0, failure.syndrome);
  });
  if (fatal) return enter_error(qp);
  flush(qp);
}

void Supervisor::fail_receive(Qp& qp, SrqNumber xrc_srq, u8 syndrome) {
  stop(qp, QpState::kError);
  // With no receive to carry the error, only an event can tell the program of it.
  if (complete_receive(qp, srq_for(core_.state, qp, xrc_srq), syndrome) == Step::kEmpty)
    core_.events.queue(QueueEvent::kAccessViolation, qp.number);
  enter_error(qp);
}

void Supervisor::fail_with_cq(Qp& qp, const Fault& fault) {
  core_.explain(qp, describe(core_.state, fault));
  if (core_.state.cq(CqNumber{fault.key}).status.exchange(CqStatus::kUnusable) !=
      CqStatus::kUnusable) {
    qp.strictness.overran.store(1 + fault.key);
    core_.worker.fabric().incidents.fetch_add(1);
    core_.events.queue(QueueEvent::kCqError, fault.key);
  }
  if (notes_[qp.number].in_error) return;
  core_.events.queue(QueueEvent::kQpCatastrophic, qp.number);
  enter_error(qp);
}

void Supervisor::enter_error(Qp& qp) {
  stop(qp, QpState::kError);
  const bool first = !std::exchange(notes_[qp.number].in_error, true);
  flush(qp);
  if (qp.config.receive_source == ReceiveSource::kOwnQueue) {
    errored_.insert(qp.number);
    watch_errored(kFirstErrorWatch);
  } else if (first && qp.config.receive_source == ReceiveSource::kSrq) {
    core_.events.queue(QueueEvent::kLastWqeReached, qp.number);
  }
}

void Supervisor::enter_reset(Qp& qp) {
  const bool was_live = qp.state.load() >= QpState::kRtr;
  stop(qp, QpState::kReset);
  if (was_live) flush_held_receive(qp);
  // A sender that was given up on may have left a commit that names this QP.
  if (was_live && qp.config.receive_source != ReceiveSource::kNone &&
      qp.config.receive_source != ReceiveSource::kXrcSrq) {
    settle(core_.state.cq(qp.config.receive_cq));
  }
  // The driver is about to purge the QP's CQEs, and would not look past a withheld one.
  for (const CqNumber number : {qp.config.receive_cq, qp.config.send_cq}) {
    core_.engine.insist(
        [&] { return land_staged(core_.worker, core_.state, core_.state.cq(number)); });
  }
  errored_.erase(qp.number);
  notes_.erase(qp.number);
  page_faults_.forget(qp);
  qp.heard.store(false);
  qp.receive_epoch.fetch_add(1);
  qp.cursor.store({});
  qp.epoch.fetch_add(1);
}

void Supervisor::settle(Cq& cq) {
  if (cq.claim.word.load().holder() == 0) return;
  core_.engine.insist([&] { return settle_cq(core_.worker, core_.state, cq); });
}

// Returns whether anything was flushed.
bool Supervisor::flush(Qp& qp) {
  if (!qp.config.flushes) {
    release_sends(qp);
    return false;
  }
  bool flushed = qp.config.has_send_queue && flush_sends(qp);
  if (qp.state.load() != QpState::kError) return flushed;
  if (qp.config.receive_source != ReceiveSource::kOwnQueue)
    return flush_held_receive(qp) || flushed;
  while (complete_receive(qp, nullptr, MLX5_CQE_SYNDROME_WR_FLUSH_ERR) == Step::kDone)
    flushed = true;
  return flushed;
}

bool Supervisor::flush_sends(Qp& qp) {
  if (!claim_sends(qp)) return false;
  bool flushed = false;
  Step step = Step::kDone;
  for (;;) {
    step = core_.engine.insist([&] {
      Wqe wqe;
      const Step fetched = fetch_wqe(core_.worker, core_.state, qp, qp.send.head, wqe);
      if (fetched != Step::kDone) return fetched == Step::kRefused ? Step::kEmpty : fetched;
      if (wqe.size() == 0 && announces_too_much(core_, qp)) return Step::kEmpty;
      return retire(core_.worker, core_.state, qp, wqe, qp.send.delivered, 0,
                    MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
    });
    if (step != Step::kDone) break;
    count_failed_send(core_.state, qp, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
    flushed = true;
  }
  release_sends(qp);
  if (step == Step::kRefused) report_overrun(qp);
  return flushed;
}

void Supervisor::report_overrun(Qp& qp) {
  if (core_.worker.fault.cause == Cause::kCqOverrun) fail_with_cq(qp, Fault(core_.worker.fault));
}

Step Supervisor::complete_receive(Qp& qp, Srq* srq, u8 syndrome) {
  const Step step = core_.engine.insist([&] {
    Cq& cq = receive_cq_for(core_.state, qp, srq);
    return with_cq(core_.worker, core_.state, cq, [&](const auto& writer) {
      Receive receive;
      STEP(next_receive(core_.worker, core_.state, qp, srq, receive));
      const Cqe cqe{.op_own = MLX5_CQE_RESP_ERR << 4,
                    .syndrome = syndrome,
                    .wqe_counter = receive.counter,
                    .qp = qp.public_number(),
                    .user_index = receive.user_index};
      const Sequence before = qp.sequence.load();
      return writer.add(cqe, &qp, {before, before.after(0, 1), receive.after});
    });
  });
  if (step == Step::kDone) {
    core_.state.count(qp, QCounter::kFailedReceives);
    if (syndrome == MLX5_CQE_SYNDROME_WR_FLUSH_ERR)
      core_.state.count(qp, QCounter::kFlushedReceives);
  }
  if (step == Step::kRefused && qp.state.load() != QpState::kReset) report_overrun(qp);
  return step;
}

// A WQE that the QP took from an SRQ for a message that will not end now goes back to its owner.
bool Supervisor::flush_held_receive(Qp& qp) {
  if (qp.config.receive_source == ReceiveSource::kSrq) {
    Srq& own = core_.state.srq(qp.config.srq);
    core_.engine.insist([&] { return settle_srq(core_.worker, core_.state, own); });
  }
  if (qp.config.receive_source == ReceiveSource::kOwnQueue || !qp.cursor.load().holds())
    return false;
  Srq& srq = core_.state.srqs[qp.cursor.load().held_srq()];
  if (!srq.usable.load()) return false;
  settle(receive_cq_for(core_.state, qp, &srq));
  // A DC target outlives its connections, so its receive is aborted and not flushed.
  const u8 syndrome = qp.config.service == Service::kDct ? MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR
                                                         : MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
  return qp.cursor.load().holds() && complete_receive(qp, &srq, syndrome) == Step::kDone;
}

void Supervisor::watch_errored(Duration delay) {
  errored_timer_ = core_.engine.loop().after(delay, [this, delay] {
    bool flushed = false;
    for (const u32 number : errored_) flushed |= flush(core_.state.qps[number]);
    if (errored_.empty()) return;
    watch_errored(flushed ? kFirstErrorWatch : std::min(2 * delay, kSlowestErrorWatch));
  });
}

}  // namespace uhca::model
