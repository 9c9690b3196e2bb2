#include "tests/model/transport/stepping.h"

#include <gtest/gtest.h>
#include <sys/rseq.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "base/types.h"

namespace uhca::test {
namespace {

constexpr greg_t kTrapFlag = 0x100;
constexpr u64 kLongCall = 512;  // The unit is instructions.
constexpr u64 kMomentsOfALongCall = 32;

struct Plan {
  const std::function<bool()>* due = nullptr;
  const Action* interruption = nullptr;
  bool happened = false;
};

Plan g_plan;

[[gnu::naked]] void start_stepping() { asm("pushf; orq $0x100, (%rsp); popf; ret"); }
[[gnu::naked]] void stop_stepping() { asm("pushf; andq $~0x100, (%rsp); popf; ret"); }

struct rseq* sequence_area() {
  return reinterpret_cast<struct rseq*>(static_cast<u8*>(__builtin_thread_pointer()) +
                                        __rseq_offset);
}

// The kernel would abort a restartable sequence at every step, so it must not watch them meanwhile.
void let_kernel_watch_sequences(bool watch) {
  EXPECT_EQ(syscall(SYS_rseq, sequence_area(), sizeof(struct rseq),
                    watch ? 0 : RSEQ_FLAG_UNREGISTER, RSEQ_SIG),
            0);
}

// Does what the kernel does to a thread that it interrupts inside a restartable sequence.
void abort_sequence(greg_t& next_instruction) {
  const auto* sequence = reinterpret_cast<const rseq_cs*>(sequence_area()->rseq_cs);
  if (sequence != nullptr && next_instruction - sequence->start_ip < sequence->post_commit_offset) {
    next_instruction = sequence->abort_ip;
  }
}

void after_instruction(int /*signal*/, siginfo_t* /*info*/, void* context) {
  if (!(*g_plan.due)()) return;
  auto& registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  registers[REG_EFL] &= ~kTrapFlag;
  abort_sequence(registers[REG_RIP]);
  g_plan.happened = true;
  (*g_plan.interruption)();
}

}  // namespace

bool interrupt_when(const std::function<bool()>& due, const Action& call,
                    const Action& interruption) {
  struct sigaction action{};
  action.sa_sigaction = after_instruction;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGTRAP, &action, nullptr);

  g_plan = {&due, &interruption};
  let_kernel_watch_sequences(false);
  start_stepping();
  call();
  stop_stepping();
  let_kernel_watch_sequences(true);
  return std::exchange(g_plan, {}).happened;
}

void at_every_moment(const std::function<void(const Interrupter&)>& scenario) {
  u64 steps = 0;
  const auto run_until = [&](u64 moment) {
    SCOPED_TRACE(testing::Message() << "with the interruption after instruction " << moment);
    steps = 0;
    scenario([&](const Action& call, const Action& interruption) {
      return interrupt_when([&] { return ++steps == moment; }, call, interruption);
    });
  };
  // The first run binds symbols, and the second counts the instructions. Neither is interrupted.
  run_until(0);
  run_until(0);
  const u64 length = steps;
  const u64 stride = length < kLongCall ? 1 : length / kMomentsOfALongCall;
  for (u64 moment = 1; moment <= length && !testing::Test::HasFailure(); moment += stride) {
    run_until(moment);
  }
}

}  // namespace uhca::test
