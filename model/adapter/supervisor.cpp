// The supervisor's running of send queues. Errors and flushing are in errors.cpp.
#include "model/adapter/supervisor.h"

#include "model/adapter/wire/packets.h"
#include "model/engine/doorbell.h"
#include "model/engine/queues/completion.h"
#include "model/engine/route.h"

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
  u32 runner = 0;
  if (qp.send.runner.compare_exchange_strong(runner, SendState::kDaemon) ||
      runner == SendState::kDaemon) {
    follow_epoch(qp);
    return true;
  }
  stall(core_.worker, core_.state, qp);
  return false;
}

void Supervisor::step_down(Qp& qp) {
  transmissions_.erase(qp.number);
  u32 runner = SendState::kDaemon;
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
  } else if (state == QpState::kRts && qp.config.has_send_queue && become_runner(qp)) {
    run_sends(qp);
  }
}

void Supervisor::revisit(Qp& qp) {
  qp.stalled.store(false);
  if (qp.state.load() == QpState::kReset) return;
  const u8 runs = std::atomic_ref(qp.send.runs).load(std::memory_order_relaxed);
  if (std::exchange(notes_[qp.number].runs, runs) == runs || qp.state.load() != QpState::kRts) {
    return service(qp);
  }
  u32 posted = 0;
  read_record(core_.worker, core_.state, qp.record, MLX5_SND_DBR, posted);
  if (static_cast<u16>(posted) != std::atomic_ref(qp.send.head).load(std::memory_order_relaxed)) {
    stall(core_.worker, core_.state, qp);
  }
}

void Supervisor::run_sends(Qp& qp) {
  Halt halt = Halt::kUnfinished;
  for (u32 turn = 0; turn < kTakeOversPerTurn; ++turn) {
    core_.worker.renew();
    halt = run_send_queue(core_.worker, core_.state, qp, kSegmentsPerTurn);
    core_.worker.leave();
    if (halt != Halt::kNeedsDaemon) break;
    if (!take_over_head(qp)) return;
  }
  step_down(qp);
  if (halt == Halt::kNoReceive) return stall(core_.worker, core_.state, qp);
  if (halt == Halt::kBusy) core_.engine.quiesce();
  if (halt != Halt::kEmpty) come_back(qp);
}

// Deals with the WQE that the engine refused. True if the engine should go on.
bool Supervisor::take_over_head(Qp& qp) {
  Engine& engine = core_.engine;
  SendState& send = qp.send;
  SendWqe wqe;
  const auto read = [&] {
    return engine.insist(
        [&] { return read_send_wqe(core_.worker, core_.state, qp, send.head, wqe); });
  };
  const auto failed = [&](const SendFailure& failure) {
    fail_send(qp, failure);
    return false;
  };
  if (const Step step = read(); step != Step::kDone) {
    return step == Step::kEmpty || failed(local_failure(core_));
  }

  if (wqe.opcode == MLX5_OPCODE_UMR) {
    if (const auto done = keys_.execute_umr(qp, wqe); !done) {
      return failed(
          {MLX5_CQE_SYNDROME_MW_BIND_ERR, "memory window error: " + done.error().message});
    }
  } else if (!wqe.local && send.delivered < wqe.packets) {
    const Transport transport = wqe.request.transport;
    Envelope envelope;
    address(core_.state, qp, wqe, envelope);
    if (transport != Transport::kUd
            ? routes_.learn_connection(qp).news
            : qp.config.service == Service::kUd &&
                  routes_.learn(route_key(qp.attributes, envelope.path)).news) {
      return true;
    }
    if (reliable(transport)) {
      follow_transmission(qp,
                          transmissions_.try_emplace(qp.number, core_, routes_, qp).first->second);
      return false;
    }
    // Nothing comes back, so a packet counts as delivered once it has left.
    do {
      if (transmit_packet(core_, qp, wqe, send.head_psn, send.delivered, false) != Step::kDone) {
        return failed(local_failure(core_));
      }
    } while (++send.delivered < wqe.packets && send.delivered % kSegmentPackets != 0);
    if (send.delivered < wqe.packets) return true;
  }
  return engine.insist([&] { return retire(core_.worker, core_.state, qp, wqe); }) == Step::kDone ||
         failed(local_failure(core_));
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
