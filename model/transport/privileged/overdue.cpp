#include "model/transport/privileged/overdue.h"

#include "model/shared/clock.h"
#include "model/shared/thread_state.h"

namespace uhca::model {
namespace {

constexpr u64 kLongestSleepNs = 300'000;
constexpr u64 kLongestComputationNs = 1'000'000;

std::optional<u64> cpu_ns_of(pid_t process) {
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &used) != 0)
    return std::nullopt;
  return u64{1'000'000'000} * used.tv_sec + used.tv_nsec;
}

}  // namespace

bool OverdueWatch::is_overdue(const FabricState& fabric, const Qp& qp, Allowance allowance) {
  if (monotonic_ns() < qp.strictness.allowed_at.load() + kLongestSleepNs) return false;
  const u32 window = qp.strictness.window.load() % kMaxWindows;
  const pid_t process = fabric.processes[window].load();
  const pid_t thread = fabric.workers[qp.strictness.poster.load() % kMaxWorkers].thread.load();
  const std::optional<u64> cpu_ns = cpu_ns_of(process);
  const bool busy = cpu_ns && state_of(process, thread) == ThreadState::kBusy;
  // The inspector may sleep too, when the daemon has yet to read its findings.
  if (fabric.strict_processes[window].inspecting.load()) {
    watched_.reset();
    return false;
  }
  if (!busy) return true;
  if (std::exchange(watched_, allowance) != allowance) cpu_ns_ = *cpu_ns;
  return *cpu_ns >= cpu_ns_ + kLongestComputationNs;
}

}  // namespace uhca::model
