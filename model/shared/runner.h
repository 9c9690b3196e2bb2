// The runner of a send queue: the one thread at a time that works through it.
//
// SendState::runner holds the runner's token. A thread that has earned it (model/shared/tenure.h)
// leaves the token there when it returns, and comes back with no atomic operation. The queue is
// free again once that token is void and the thread is not in this very queue.
#pragma once

#include "model/shared/worker.h"

namespace uhca::model {

inline constexpr u64 kKeptRunner = u64{1} << 63;
inline constexpr u64 kDaemonRunner = u64{1} << 62;

// What WorkerSlot::inside says of a thread that is running this QP.
constexpr u64 queue_id(u32 adapter, u32 qp) { return u64{adapter} << 24 | qp; }

// Makes `runner` the QP's runner, unless a thread other than the worker's is.
inline bool become(const Worker& worker, const AdapterState& adapter, Qp& qp, u64 runner) {
  u64 present = qp.send.runner.load();
  const u64 token = present & ~kKeptRunner;
  const WorkerSlot& slot = worker.fabric().workers[token % kMaxWorkers];
  const bool free = present == 0 ||
                    (runner != kDaemonRunner && token % kMaxWorkers == runner % kMaxWorkers) ||
                    (present != kDaemonRunner && !worker.alive(token) &&
                     slot.inside.load() != queue_id(adapter.index, qp.number));
  return free && qp.send.runner.compare_exchange_strong(present, runner);
}

// Enters the engine as the QP's runner, unless it has another.
inline bool take_queue(Worker& worker, const AdapterState& adapter, Qp& qp) {
  worker.enter(queue_id(adapter.index, qp.number));
  // The exchange orders the entry before the look at the permit, and before every check after it.
  while (become(worker, adapter, qp, worker.token())) {
    if (worker.permitted()) [[likely]]
      return true;
    worker.renew();
  }
  worker.leave();
  return false;
}

// Before the worker leaves the engine. `emptied` says that nothing waits or is half sent. True if
// the worker keeps the queue.
inline bool finish_run(Worker& worker, Qp& qp, bool emptied) {
  const bool keeps = worker.earns(qp.send.tenure) && emptied;
  if (keeps) worker.expect_unfenced_entry();
  qp.send.runner.store(keeps ? worker.token() | kKeptRunner : 0, std::memory_order_release);
  return keeps;
}

}  // namespace uhca::model
