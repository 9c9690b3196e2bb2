#include "model/shared/quiesce.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>

#include "base/no_cancellation.h"
#include "model/shared/clock.h"
#include "model/shared/thread_state.h"

namespace uhca::model {
namespace {

constexpr u64 kSpinNs = 100'000;
// A thread that has been runnable for this long without a store is off the CPU all the same.
constexpr u64 kLongestWaitNs = 500'000'000;

bool may_be_storing(pid_t process, pid_t thread) {
  const ThreadState state = state_of(process, thread);
  return state == ThreadState::kBusy || state == ThreadState::kUnknown;
}

// Waits until the thread stores no more under `lease`. Returns whether it is halted inside the
// engine.
bool outwait(const FabricState& fabric, WorkerSlot& slot, u64 lease) {
  const u64 start = monotonic_ns();
  while (slot.storing.load() == lease) {
    // If the caller's own thread is inside, a signal has interrupted it there.
    if (slot.inside.load() == 0 || slot.thread.load() == gettid()) {
      slot.storing.compare_exchange_strong(lease, 0);
      break;
    }
    const u64 waited = monotonic_ns() - start;
    if (waited < kSpinNs) continue;
    const pid_t process = fabric.processes[slot.window.load() % kMaxWindows].load();
    if (waited > kLongestWaitNs || !may_be_storing(process, slot.thread.load())) {
      return slot.storing.compare_exchange_strong(lease, 0);
    }
    const timespec pause{.tv_nsec = 20'000};
    nanosleep(&pause, nullptr);
  }
  return false;
}

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

bool can_force_barriers() { return membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED); }
bool accept_forced_barriers() { return membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED); }

bool quiesce(FabricState& fabric, WorkerSet workers, u64 spared) {
  // Orders the caller's change before the scan, as a worker orders its entry before its checks.
  fabric.generation.fetch_add(1);
  if (workers == 0) return false;
  const KeptErrno kept;  // A poll may come here.
  const NoCancellation uninterrupted;
  const auto slots = std::span(fabric.workers).first(fabric.worker_limit.load());
  const auto concerned = [&](const WorkerSlot& slot) {
    return (workers & worker_in(&slot - slots.data())) != 0;
  };
  bool unfenced = false;
  for (WorkerSlot& slot : slots) {
    u64 lease = concerned(slot) ? slot.storing.load() : 0;
    if (lease == 0 || lease == spared) continue;
    if (slot.lease.compare_exchange_strong(lease, 0)) std::atomic_ref(slot.local.iov_len).store(0);
    unfenced |= slot.unfenced.load();
  }
  // Now a thread that is entering either shows as inside, or will find its lease gone. The slow
  // command needs no memory, which is all that the quick one can lack.
  if (unfenced && !membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED)) membarrier(MEMBARRIER_CMD_GLOBAL);

  bool gave_up = false;
  for (WorkerSlot& slot : slots) {
    const u64 lease = concerned(slot) ? slot.storing.load() : 0;
    if (lease != 0 && slot.lease.load() != lease) gave_up |= outwait(fabric, slot, lease);
  }
  return gave_up;
}

}  // namespace uhca::model
