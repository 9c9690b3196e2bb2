#include "model/engine/doorbell.h"

#include "hw/doorbell.h"
#include "model/engine/express.h"
#include "model/engine/queues/completion.h"
#include "model/engine/requester.h"

namespace uhca::model {
namespace {

constexpr u32 kBlueFlameBytes = 256;
// Other threads may keep a queue full for ever, and a post must return.
constexpr u32 kSegmentsPerDoorbell = 1 << 12;

// Enters the engine as the QP's runner, unless it has one.
[[gnu::always_inline]] inline bool take_queue(Worker& worker, Qp& qp) {
  worker.enter();
  u32 runner = 0;
  if (!qp.send.runner.compare_exchange_strong(runner, worker.window())) [[unlikely]] {
    worker.leave();
    return false;
  }
  std::atomic_ref(qp.send.runs).store(qp.send.runs + 1, std::memory_order_relaxed);
  return true;
}

[[gnu::always_inline]] inline void leave_queue(Worker& worker, Qp& qp) {
  qp.send.runner.store(0, std::memory_order_release);
  worker.leave();
}

[[gnu::noinline]] void run(Worker& worker, AdapterState& adapter, Qp& qp) {
  // A worker that is inside already is a bystander, or has been interrupted by a signal handler.
  if (worker.inside() || adapter.daemon_only.load(std::memory_order_relaxed)) {
    return alert(worker, adapter, adapter.alerted_qps, qp.number);
  }
  // Another runner may have looked at the doorbell record for the last time already.
  Halt halt = Halt::kUnfinished;
  if (take_queue(worker, qp)) {
    halt = run_send_queue(worker, adapter, qp, kSegmentsPerDoorbell);
    leave_queue(worker, qp);
  } else if (qp.send.runner.load() == SendState::kDaemon) {
    halt = Halt::kNeedsDaemon;
  }
  // Only the daemon can free a claim whose holder has stopped, and it leaves a stalled queue alone
  // for as long as its owner keeps trying.
  if (halt == Halt::kNeedsDaemon || halt == Halt::kBusy) {
    alert(worker, adapter, adapter.alerted_qps, qp.number);
  } else if (halt != Halt::kEmpty) {
    stall(worker, adapter, qp);
  }
}

}  // namespace

void stall(Worker& worker, AdapterState& adapter, Qp& qp) {
  // The daemon lowers the flag before it runs the queue, so a raised flag promises another run.
  if (!qp.stalled.exchange(true)) {
    FabricState& fabric = worker.fabric();
    adapter.stalled.add(qp.number);
    fabric.stalled.add(adapter.index);
    if (!fabric.daemon_ticking.load()) worker.wake_daemon();
  }
  adapter.stalled_uars[qp.config.uar % kMaxUars].store(true, std::memory_order_release);
}

void resume_stalled(Worker& worker, AdapterState& adapter, u32 uar) {
  adapter.stalled_uars[uar].store(false);
  adapter.stalled.for_each([&](u32 number) {
    Qp& qp = adapter.qps[number];
    if (qp.config.uar == uar && qp.state.load() == QpState::kRts) run(worker, adapter, qp);
  });
}

void ring_doorbell(Worker& worker, AdapterState& adapter, u32 uar, u32 offset, u64 stored) {
  if (offset == hw::kUarCqDoorbell) return arm_cq(worker, adapter, uar, stored);
  // A BlueFlame write goes on with the rest of the WQE, which is in the ring too.
  if (offset < hw::kUarSendDoorbell || offset % kBlueFlameBytes != 0) return;
  const u32 number = static_cast<u32>(big_endian(stored)) >> 8;
  const Lane* lane = find_lane(worker, adapter, number);
  if (lane != nullptr && lane->uar == uar && !worker.inside() && take_queue(worker, *lane->qp))
      [[likely]] {
    const bool emptied = run_express(worker, *lane);
    leave_queue(worker, *lane->qp);
    if (emptied) [[likely]]
      return;
  }
  if (number >= adapter.qps.size()) return;
  Qp& qp = adapter.qps[number];
  if (qp.config.uar == uar && qp.config.has_send_queue) run(worker, adapter, qp);
}

}  // namespace uhca::model
