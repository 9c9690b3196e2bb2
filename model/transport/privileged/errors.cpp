// The supervisor's handling of errors: the failed WQE, the change of state, and the flush.
#include "model/transport/privileged/causes.h"
#include "model/transport/privileged/supervisor.h"
#include "model/transport/rings/stage.h"

namespace uhca::model {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFirstErrorWatch = 200us;
constexpr Duration kSlowestErrorWatch = 20ms;

}  // namespace

// Afterwards no client is sending from the QP or delivering to it.
void Supervisor::stop(Qp& qp, QpState state) {
  qp.state.store(state);
  core_.engine.quiesce(qp.users.take());
  step_down(qp);
}

void Supervisor::fail_send(Qp& qp, const SendFailure& failure) {
  if (failure.syndrome == 0) return fail_with_cq(qp, Fault(core_.worker.fault));
  core_.explain(qp, failure.cause);

  // The state changes first, so that whoever polls the error finds it.
  const bool fatal = reliable(transport_of(qp.config.service));
  qp.state.store(fatal ? QpState::kError : QpState::kSqError);
  core_.engine.invalidate_caches();
  SendWqe wqe;
  core_.engine.insist([&] {
    read_send_wqe(core_.worker, core_.state, qp, qp.send.head, wqe);
    return retire(core_.worker, core_.state, qp, wqe, failure.syndrome);
  });
  if (fatal) return enter_error(qp);
  flush(qp);
}

void Supervisor::fail_receive(Qp& qp, SrqNumber xrc_srq, u8 syndrome) {
  stop(qp, QpState::kError);
  complete_receive(qp, srq_for(core_.state, qp, xrc_srq), syndrome);
  enter_error(qp);
}

void Supervisor::fail_with_cq(Qp& qp, const Fault& fault) {
  core_.explain(qp, describe(core_.state, fault));
  if (core_.state.cq(CqNumber{fault.key}).status.exchange(CqStatus::kUnusable) !=
      CqStatus::kUnusable) {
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
    settle_cq(core_.state.cq(qp.config.receive_cq));
  }
  // The driver is about to purge the QP's CQEs, and would not look past a withheld one.
  for (const CqNumber number : {qp.config.receive_cq, qp.config.send_cq}) {
    core_.engine.insist(
        [&] { return land_staged(core_.worker, core_.state, core_.state.cq(number)); });
  }
  errored_.erase(qp.number);
  notes_.erase(qp.number);
  qp.heard.store(false);
  qp.receive_epoch.fetch_add(1);
  qp.cursor.store({});
  qp.epoch.fetch_add(1);
}

void Supervisor::settle_cq(Cq& cq) {
  if (cq.claim.word.load().holder == 0) return;
  core_.engine.insist([&] {
    CqWriter writer(core_.worker, core_.state, cq);
    STEP(writer.open());
    writer.close();
    return Step::kDone;
  });
}

// True if anything was flushed.
bool Supervisor::flush(Qp& qp) {
  bool flushed = qp.config.has_send_queue && flush_sends(qp);
  if (qp.state.load() != QpState::kError) return flushed;
  if (qp.config.receive_source != ReceiveSource::kOwnQueue)
    return flush_held_receive(qp) || flushed;
  while (complete_receive(qp, nullptr, MLX5_CQE_SYNDROME_WR_FLUSH_ERR) == Step::kDone)
    flushed = true;
  return flushed;
}

bool Supervisor::flush_sends(Qp& qp) {
  if (!become_runner(qp)) return false;
  bool flushed = false;
  Step step = Step::kDone;
  while (step == Step::kDone) {
    step = core_.engine.insist([&] {
      SendWqe wqe;
      const Step read = read_send_wqe(core_.worker, core_.state, qp, qp.send.head, wqe);
      if (wqe.size == 0) return read == Step::kRefused ? Step::kEmpty : read;
      return retire(core_.worker, core_.state, qp, wqe, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
    });
    flushed |= step == Step::kDone;
  }
  step_down(qp);
  if (step == Step::kRefused) report_overrun(qp);
  return flushed;
}

void Supervisor::report_overrun(Qp& qp) {
  if (core_.worker.fault.cause == Cause::kCqOverrun) fail_with_cq(qp, Fault(core_.worker.fault));
}

Step Supervisor::complete_receive(Qp& qp, Srq* srq, u8 syndrome) {
  const Step step = core_.engine.insist([&] {
    CqWriter writer(core_.worker, core_.state, receive_cq_for(core_.state, qp, srq));
    STEP(writer.open());
    Receive receive;
    if (const Step found = next_receive(core_.worker, core_.state, qp, srq, receive);
        found != Step::kDone) {
      writer.close();
      return found;
    }
    Completion completion;
    completion.start(MLX5_CQE_RESP_ERR, receive.user_index, 0, qp.number, receive.counter);
    completion.set_syndrome(syndrome);
    const Sequence before = qp.sequence.load();
    const Sequence after{.psn = before.psn, .staged = before.staged, .msn = psn_add(before.msn, 1)};
    return writer.publish(completion, {qp.number, before, after, receive.after}, true);
  });
  if (step == Step::kRefused && qp.state.load() != QpState::kReset) report_overrun(qp);
  return step;
}

// A WQE that the QP took from an SRQ for a message that will not end now goes back to its owner.
bool Supervisor::flush_held_receive(Qp& qp) {
  if (qp.config.receive_source == ReceiveSource::kSrq) {
    Srq& own = core_.state.srq(qp.config.srq);
    core_.engine.insist([&] { return settle_srq(core_.worker, core_.state, own); });
  }
  if (qp.config.receive_source == ReceiveSource::kOwnQueue || qp.cursor.load().holding == 0)
    return false;
  Srq& srq = core_.state.srqs[qp.cursor.load().srq];
  if (!srq.usable.load()) return false;
  settle_cq(receive_cq_for(core_.state, qp, &srq));
  return qp.cursor.load().holding != 0 &&
         complete_receive(qp, &srq, MLX5_CQE_SYNDROME_WR_FLUSH_ERR) == Step::kDone;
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
