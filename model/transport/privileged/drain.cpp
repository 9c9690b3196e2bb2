// How the supervisor drains a send queue. A client sends nothing from a QP in SQD, so the daemon's
// requester finishes the WQEs before Wire::drain_end, and then leaves the queue alone.
#include "model/transport/privileged/supervisor.h"

namespace uhca::model {

// A card starts on a WQE as soon as its doorbell rings, so all that has been posted counts as
// begun. Of a strict queue, only what its inspector has let go does.
void Supervisor::start_drain(Qp& qp, bool announce) {
  notes_[qp.number].announces_drain = announce;
  if (!qp.config.has_send_queue) return end_drain(qp);
  u32 end = qp.strictness.allowance.load().sendable;
  if (!qp.strict.load()) {
    core_.engine.insist(
        [&] { return read_record(core_.worker, core_.state, qp.record, MLX5_SND_DBR, end); });
  }
  DaemonWire& wire = wire_of(qp);
  wire.drain_end = end;
  if (!claim_sends(qp)) return;
  if (wire.transmission.phase != Transmission::Phase::kClosed || qp.send.head != wire.drain_end)
    return alert(core_.worker, core_.state, core_.state.alerted_qps, qp.number);
  release_sends(qp);
  end_drain(qp);
}

bool Supervisor::is_draining(const Qp& qp) const {
  if (qp.state.load() != QpState::kSqDrained) return false;
  const auto notes = notes_.find(qp.number);
  return notes != notes_.end() && notes->second.wire && notes->second.wire->drain_end;
}

void Supervisor::end_drain(const Qp& qp) {
  Notes& notes = notes_[qp.number];
  if (notes.wire) notes.wire->drain_end.reset();
  if (notes.announces_drain) core_.events.queue(QueueEvent::kSendQueueDrained, qp.number);
}

}  // namespace uhca::model
