#include "model/transport/doorbell.h"

#include "model/transport/requester.h"
#include "model/transport/rings/event.h"

namespace uhca::model {
namespace {

constexpr u32 kBlueFlameBytes = 256;
// Other threads may keep a queue full for ever, and a post must return.
constexpr u32 kStepsPerDoorbell = 1 << 15;

void hand_on(Worker& worker, AdapterState& adapter, Qp& qp, Halt halt) {
  // Only the daemon can free a claim whose holder has stopped, and it leaves a stalled queue alone
  // for as long as its owner keeps trying.
  if (halt == Halt::kRefused || halt == Halt::kBusy) {
    alert(worker, adapter, adapter.alerted_qps, qp.number);
  } else if (halt != Halt::kEmpty) {
    stall(worker, adapter, qp);
  }
}

// The worker has entered the engine with the send queue's claim, and leaves it here.
void run_claimed(Worker& worker, AdapterState& adapter, Qp& qp) {
  std::atomic_ref(qp.send.runs).store(qp.send.runs + 1, std::memory_order_relaxed);
  const Halt halt = Requester(worker, adapter, qp).run(kStepsPerDoorbell);
  if (halt != Halt::kEmpty) note_release(&work_left_to_daemon);
  Connection* connection = find_connection(worker, adapter.index, qp.number);
  const bool biased = release_queue(worker, qp, halt == Halt::kEmpty && connection != nullptr);
  if (connection != nullptr)
    connection->biased_under = biased ? worker.lease() : Connection::kUnbiased;
  worker.leave();
  hand_on(worker, adapter, qp, halt);
}

[[gnu::noinline]] void run(Worker& worker, AdapterState& adapter, Qp& qp) {
  // A worker that is inside already is a bystander, or has been interrupted by a signal handler.
  if (worker.inside() || adapter.daemon_only.load(std::memory_order_relaxed) ||
      runs_in_daemon(qp.config.service)) {
    return hand_on(worker, adapter, qp, Halt::kRefused);
  }
  if (enter_queue(worker, adapter, qp)) return run_claimed(worker, adapter, qp);
  // The claim's holder may have looked at the doorbell record for the last time already.
  const bool lasting = (qp.send.holder.load() & (kDaemon | kBiased)) != 0;
  hand_on(worker, adapter, qp, lasting ? Halt::kBusy : Halt::kUnfinished);
}

void ring(Worker& worker, AdapterState& adapter, Qp& qp, u32 uar) {
  if (qp.config.uar == uar && qp.config.has_send_queue) run(worker, adapter, qp);
}

}  // namespace

void stall(Worker& worker, AdapterState& adapter, Qp& qp) {
  // The daemon lowers the flag before it runs the queue, so a raised flag promises another run.
  if (!qp.stalled.exchange(true)) {
    adapter.stalled.add(qp.number);
    remind_daemon(worker, adapter);
  }
  adapter.stalled_uars[qp.config.uar % kMaxUars].store(true, std::memory_order_release);
}

u32 resume_stalled(Worker& worker, AdapterState& adapter, u32 uar, u32 cursor) {
  // A few of other UARs' queues are passed over, and the next poll goes on from there.
  constexpr int kMostPassedOver = 4;
  if (cursor == 0) adapter.stalled_uars[uar].store(false);
  u32 number = adapter.stalled.first_from(cursor);
  for (int passed = 0; number < adapter.qps.size() && passed < kMostPassedOver; ++passed) {
    Qp& qp = adapter.qps[number];
    const bool ours = qp.config.uar == uar && qp.state.load() == QpState::kRts;
    if (ours) run(worker, adapter, qp);
    number = adapter.stalled.first_from(number + 1);
    if (ours) break;
  }
  return number % adapter.qps.size();
}

void finish_withheld(Worker& worker, AdapterState& adapter, u32 number, u32 wanted) {
  // A program that takes one completion at a time still has a stream landed in batches.
  constexpr u32 kLeastBatch = 16;
  Cq& cq = adapter.cq(CqNumber{number});
  if (!cq.landed_by_poll.load(std::memory_order_relaxed)) cq.landed_by_poll.store(true);
  // A worker that is inside already leaves it to the daemon, which looks at every stage.
  if (!worker.inside())
    insist_on_landing(worker, adapter, cq, {.most = std::max(wanted, kLeastBatch)});
}

void ring_doorbell(Worker& worker, AdapterState& adapter, u32 uar, u32 offset, u64 stored) {
  if (offset == hw::kUarCqDoorbell) return arm_cq(worker, adapter, uar, stored);
  // A BlueFlame write goes on with the rest of the WQE, which is in the ring too.
  if (offset < hw::kUarSendDoorbell || offset % kBlueFlameBytes != 0) return;
  const u32 number = doorbell_qp(stored);
  if (number < adapter.qps.size()) ring(worker, adapter, adapter.qps[number], uar);
}

void ring_rest(Worker& worker, Connection& connection) noexcept {
  if (u32 budget = kStepsPerDoorbell; is_biased(worker, connection)) {
    if (drain_fast(worker, connection, budget)) return leave_biased(worker, connection);
    return run_claimed(worker, *connection.adapter, *connection.qp);
  }
  connection.biased_under = Connection::kUnbiased;
  worker.leave();
  ring(worker, *connection.adapter, *connection.qp, connection.uar);
}

}  // namespace uhca::model
