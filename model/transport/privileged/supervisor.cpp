// The supervisor's running of send queues. Errors and flushing are in errors.cpp.
#include "model/transport/privileged/supervisor.h"

#include "model/shared/runner.h"
#include "model/transport/doorbell.h"
#include "model/transport/privileged/packets.h"
#include "model/transport/rings/completion.h"
#include "model/transport/route.h"

namespace uhca::model {
namespace {

// How much one QP may do before the event loop has its turn.
constexpr u32 kSegmentsPerTurn = 128;
constexpr u32 kTakeOversPerTurn = 32;

}  // namespace

void Supervisor::come_back(const Qp& qp) {
  alert(core_.worker, core_.state, core_.state.alerted_qps, qp.number);
}

bool Supervisor::become_runner(Qp& qp) {
  const auto take = [&] { return become(core_.worker, core_.state, qp, kDaemonRunner); };
  const auto recall = [&] {
    const u64 runner = qp.send.runner.load();
    if ((runner & kKeptRunner) == 0 || !core_.worker.alive(runner & ~kKeptRunner)) return false;
    qp.send.tenure.contest();
    core_.engine.quiesce(worker_in(runner));
    return true;
  };
  if (qp.send.runner.load() == kDaemonRunner || take() || (recall() && take())) {
    follow_epoch(qp);
    return true;
  }
  stall(core_.worker, core_.state, qp);
  return false;
}

void Supervisor::step_down(Qp& qp) {
  transmissions_.erase(qp.number);
  u64 runner = kDaemonRunner;
  qp.send.runner.compare_exchange_strong(runner, 0);
}

void Supervisor::service(Qp& qp) {
  const QpState state = qp.state.load();
  if (state == QpState::kReset) return;
  if (qp.heard.load() && !std::exchange(notes_[qp.number].established, true)) {
    core_.events.queue(QueueEvent::kCommunicationEstablished, qp.number);
  }
  if (state == QpState::kError || state == QpState::kSqError) {
    flush(qp);
  } else if (const auto found = transmissions_.find(qp.number); found != transmissions_.end()) {
    follow_transmission(qp, found->second);
  } else if (state == QpState::kRts && qp.config.has_send_queue &&
             !notes_[qp.number].pause.pending() && become_runner(qp)) {
    is_special(qp.config.service) ? send_mads(qp) : run_sends(qp);
  }
}

void Supervisor::revisit(Qp& qp) {
  qp.stalled.store(false);
  if (qp.state.load() == QpState::kReset) return;
  if (qp.state.load() != QpState::kRts) return service(qp);

  const u16 head = std::atomic_ref(qp.send.head).load(std::memory_order_relaxed);
  const u32 signs = std::atomic_ref(qp.send.runs).load(std::memory_order_relaxed) << 16 | head;
  const bool attended = std::exchange(notes_[qp.number].signs_of_life, signs) != signs;
  u32 posted = 0;
  read_record(core_.worker, core_.state, qp.record, MLX5_SND_DBR, posted);
  const bool empty = static_cast<u16>(posted) == head;
  if (empty && (attended || (qp.send.runner.load() & kKeptRunner) != 0)) return;
  return attended ? stall(core_.worker, core_.state, qp) : service(qp);
}

// QP0 and QP1 never deliver by a call, so nothing of theirs can overtake a packet.
void Supervisor::send_mads(Qp& qp) {
  SendWqe wqe;
  for (u32 sent = 0; sent < kSegmentsPerTurn; ++sent) {
    const Step read = read_head(qp, wqe);
    if (read == Step::kEmpty) return step_down(qp);
    if (!survives(qp, read)) return;
    if (wqe.local) return run_sends(qp);
    if (!survives(qp, transmit_packet(core_, qp, wqe, qp.send.head_psn, 0, false)) ||
        !retire_head(qp, wqe))
      return;
  }
  step_down(qp);
  come_back(qp);
}

void Supervisor::run_sends(Qp& qp) {
  for (u32 turn = 0; turn < kTakeOversPerTurn; ++turn) {
    core_.worker.enter_afresh();
    const Halt halt = run_send_queue(core_.worker, core_.state, qp, kSegmentsPerTurn);
    core_.worker.leave();
    if (halt == Halt::kNeedsDaemon) {
      if (take_over_head(qp)) continue;
      return;
    }
    step_down(qp);
    if (halt == Halt::kNoReceive) return stall(core_.worker, core_.state, qp);
    if (halt == Halt::kBusy) core_.engine.quiesce(core_.worker.rival);
    if (halt != Halt::kEmpty) come_back(qp);
    return;
  }
  step_down(qp);
  come_back(qp);
}

Step Supervisor::read_head(Qp& qp, SendWqe& wqe) {
  return core_.engine.insist(
      [&] { return read_send_wqe(core_.worker, core_.state, qp, qp.send.head, wqe); });
}

// False if the step failed, and with it the WQE at the head.
bool Supervisor::survives(Qp& qp, Step step) {
  if (step != Step::kDone) fail_send(qp, local_failure(core_));
  return step == Step::kDone;
}

bool Supervisor::retire_head(Qp& qp, const SendWqe& wqe) {
  return survives(qp,
                  core_.engine.insist([&] { return retire(core_.worker, core_.state, qp, wqe); }));
}

// True if the engine may have lacked only a route, which is now in its cache.
bool Supervisor::learns_route(const Qp& qp, SendWqe& wqe) {
  if (wqe.request.transport != Transport::kUd) return routes_.learn_connection(qp).news;
  Envelope envelope;
  address(core_.state, qp, wqe, envelope);
  return qp.config.service == Service::kUd &&
         routes_.learn(route_key(qp.attributes, envelope.path)).news;
}

// Deals with the WQE that the engine refused. True if the engine should go on.
bool Supervisor::take_over_head(Qp& qp) {
  SendWqe wqe;
  const Step read = read_head(qp, wqe);
  if (read == Step::kEmpty) return true;
  if (!survives(qp, read)) return false;

  if (wqe.opcode == MLX5_OPCODE_UMR) {
    if (const auto done = keys_.execute_umr(qp, wqe); !done) {
      fail_send(qp,
                {MLX5_CQE_SYNDROME_MW_BIND_ERR, "memory window error: " + done.error().message});
      return false;
    }
  }
  if (wqe.local || qp.send.delivered >= wqe.packets) return retire_head(qp, wqe);
  if (learns_route(qp, wqe)) return true;
  if (reliable(wqe.request.transport)) {
    follow_transmission(qp,
                        transmissions_.try_emplace(qp.number, core_, routes_, qp).first->second);
  } else {
    send_unreliably(qp, wqe);
  }
  return false;
}

// Nothing comes back, so a packet counts as delivered once it has left.
void Supervisor::send_unreliably(Qp& qp, SendWqe& wqe) {
  SendState& send = qp.send;
  for (u32 packet = 0; packet < kSegmentPackets; ++packet) {
    if (!survives(qp, transmit_packet(core_, qp, wqe, send.head_psn, send.delivered, false)))
      return;
    if (++send.delivered < wqe.packets) continue;
    if (!retire_head(qp, wqe)) return;
    if (read_head(qp, wqe) != Step::kDone || wqe.local) break;
  }
  // The fabric delivers them first. A message that went by a call before that would overtake them.
  notes_[qp.number].pause =
      core_.engine.loop().after(Duration::zero(), [this, &qp] { service(qp); });
}

void Supervisor::follow_transmission(Qp& qp, Transmission& transmission) {
  transmission.pump();
  if (transmission.failure()) {
    fail_send(qp, SendFailure(*transmission.failure()));
  } else if (transmission.finished()) {
    step_down(qp);
    come_back(qp);
  }
}

void Supervisor::receive_response(Qp& qp, const Packet& response) {
  const auto found = transmissions_.find(qp.number);
  if (found == transmissions_.end()) return;
  found->second.receive(response);
  follow_transmission(qp, found->second);
}

void Supervisor::note_drop(const Qp& qp, const std::string& cause) {
  if (qp.state.load() == QpState::kReset) {
    return core_.engine.explain(core_.node, "a message was dropped: " + cause);
  }
  if (std::exchange(notes_[qp.number].last_drop, cause) != cause) {
    core_.explain(qp, "a message was dropped: " + cause);
  }
}

}  // namespace uhca::model
