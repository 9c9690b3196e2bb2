// How the supervisor runs send queues. Errors and flushing are in errors.cpp.
#include "model/transport/privileged/supervisor.h"

#include "model/transport/doorbell.h"
#include "model/transport/requester.h"

namespace uhca::model {

DaemonWire& Supervisor::wire_of(Qp& qp) {
  std::optional<DaemonWire>& wire = notes_[qp.number].wire;
  return wire ? *wire : wire.emplace(core_, routes_, qp, [this, &qp] { service(qp); });
}

// Takes the send queue's claim, from its holder if it is biased. If a running thread has it, this
// stalls the queue and returns false.
bool Supervisor::claim_sends(Qp& qp) {
  const auto take = [&] { return claim_queue(core_.worker, core_.state, qp, kDaemon); };
  const auto revoke_bias = [&] {
    const u64 holder = qp.send.holder.load();
    if ((holder & kBiased) == 0 || !core_.worker.may_store(holder & ~kBiased)) return false;
    qp.send.bias.contest();
    core_.engine.quiesce(worker_in(holder));
    return true;
  };
  if (qp.send.holder.load() == kDaemon || take() || (revoke_bias() && take())) {
    follow_epoch(qp);
    return true;
  }
  stall(core_.worker, core_.state, qp);
  return false;
}

void Supervisor::release_sends(Qp& qp) {
  u64 holder = kDaemon;
  qp.send.holder.compare_exchange_strong(holder, 0);
}

void Supervisor::service(Qp& qp) {
  const QpState state = qp.state.load();
  if (state == QpState::kReset) return;
  if (qp.heard.load() && !std::exchange(notes_[qp.number].established, true)) {
    core_.events.queue(QueueEvent::kCommunicationEstablished, qp.number);
  }
  if (state == QpState::kError || state == QpState::kSqError) {
    flush(qp);
  } else if ((state == QpState::kRts || is_draining(qp)) && qp.config.has_send_queue &&
             claim_sends(qp)) {
    run_sends(qp);
  }
}

void Supervisor::revisit(Qp& qp) {
  qp.stalled.store(false);
  const QpState state = qp.state.load();
  if (state == QpState::kReset) return;
  if (state != QpState::kRts && state != QpState::kSqDrained) return service(qp);
  if (Allowance allowance = qp.strictness.allowance.load();
      qp.strict.load() && allowance.holds_back()) {
    const bool taken_over =
        notes_[qp.number].watch.is_overdue(core_.worker.fabric(), qp, allowance) &&
        qp.strictness.allowance.compare_exchange_strong(allowance, allowance.in_full());
    return taken_over ? service(qp) : stall(core_.worker, core_.state, qp);
  }
  if (state == QpState::kSqDrained) return service(qp);

  const u16 head = std::atomic_ref(qp.send.head).load(std::memory_order_relaxed);
  const u32 signs = std::atomic_ref(qp.send.runs).load(std::memory_order_relaxed) << 16 | head;
  const bool attended = std::exchange(notes_[qp.number].signs_of_life, signs) != signs;
  u32 posted = 0;
  read_record(core_.worker, core_.state, qp.record, MLX5_SND_DBR, posted);
  const bool empty = static_cast<u16>(posted) == head;
  if (empty && (attended || (qp.send.holder.load() & kBiased) != 0)) return;
  return attended ? stall(core_.worker, core_.state, qp) : service(qp);
}

void Supervisor::run_sends(Qp& qp) {
  constexpr u32 kStepsPerTurn = 128;  // The event loop has its turn after this many.
  DaemonWire& wire = wire_of(qp);
  if (qp.config.service == Service::kRaw) return run_raw_sends(qp);
  if (page_faults_.holds_sends(qp)) return;
  Requester requester(core_.worker, core_.state, qp, &wire);
  if (wire.take_expiry()) requester.time_out();
  core_.worker.enter_afresh();
  const Halt halt = requester.run(kStepsPerTurn);
  core_.worker.leave();
  if (halt == Halt::kRefused) return fail_send(qp);

  if (wire.transmission.phase == Transmission::Phase::kClosed) release_sends(qp);
  if (halt == Halt::kEmpty && wire.drain_end) end_drain(qp);
  if (halt == Halt::kNoReceive) stall(core_.worker, core_.state, qp);
  if (halt == Halt::kBusy) core_.engine.quiesce(core_.worker.rival);
  if (halt == Halt::kBusy || halt == Halt::kUnfinished)
    alert(core_.worker, core_.state, core_.state.alerted_qps, qp.number);
}

// No ACK paces an SQ, so it slows to a frame a millisecond while the fabric is congested. It does
// not stop, since the backlog may be on another host's way, and ARP must still get through.
void Supervisor::run_raw_sends(Qp& qp) {
  constexpr u32 kFramesPerTurn = 32;  // A receiver in the daemon has its turn after this many.
  Step step = Step::kDone;
  const bool congested = core_.engine.network().congested();
  u32 allowed = kFramesPerTurn;
  if (Clock::time_point& last = notes_[qp.number].last_trickle; congested) {
    allowed = std::min<u64>((Clock::now() - last) / 1ms, kFramesPerTurn);
    if (allowed != 0) last = Clock::now();
  }
  for (u32 sent = 0; step == Step::kDone && sent < allowed;) {
    u32 frames = 0;
    step = frame_sender_->send_head(qp, frames);
    sent += std::max(frames, 1U);
  }
  if (step == Step::kRefused) return fail_send(qp);
  release_sends(qp);
  if (step == Step::kEmpty) return;
  if (congested) return stall(core_.worker, core_.state, qp);
  alert(core_.worker, core_.state, core_.state.alerted_qps, qp.number);
}

void Supervisor::receive_response(Qp& qp, const Packet& response) {
  std::optional<DaemonWire>& wire = notes_[qp.number].wire;
  if (!wire || wire->transmission.phase == Transmission::Phase::kClosed) return;
  if (page_faults_.holds_sends(qp)) return;
  Requester requester(core_.worker, core_.state, qp, &*wire);
  const Step step = core_.engine.insist([&] { return requester.take_response(response); });
  if (step == Step::kRefused) return fail_send(qp);
  run_sends(qp);
  // The peer may have answered the message by now. One more look at the alerts finds its doorbell
  // sooner than the system call that would wake the daemon.
  core_.worker.wake_daemon();
}

void Supervisor::note_drop(const Qp& qp, const std::string& cause) {
  if (qp.state.load() == QpState::kReset) {
    return core_.explain("a message was dropped: " + cause);
  }
  if (std::exchange(notes_[qp.number].last_drop, cause) != cause) {
    core_.explain(qp, "a message was dropped: " + cause);
  }
}

}  // namespace uhca::model
