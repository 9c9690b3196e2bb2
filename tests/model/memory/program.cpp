#include "tests/model/memory/program.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "tests/support/holdings.h"

namespace uhca::test {
namespace {

// A case leaves threads, limits and fork handlers behind, which would mislead the next one.
class OneCaseOnly : public testing::Environment {
  void SetUp() override {
    ASSERT_EQ(testing::UnitTest::GetInstance()->test_to_run_count(), 1)
        << "each case needs a process of its own: use tests/support/run_cases.py";
  }
};
const testing::Environment* const kOneCaseOnly = testing::AddGlobalTestEnvironment(new OneCaseOnly);

int failures_before_fork = 0;

int count_failures() {
  return testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count();
}

int child_main(void* body) {
  failures_before_fork = count_failures();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  kill(getpid(), SIGSTOP);
  try {
    (*static_cast<const std::function<void()>*>(body))();
  } catch (const std::exception& error) {
    ADD_FAILURE() << "in the child: " << error.what();
  }
  end_child();
}

}  // namespace

void start_idle_thread() {
  // A thread may allocate as it starts, and a fork without handlers must not meet it doing so.
  static std::atomic<bool> running;
  running = false;
  std::thread([] {
    for (running = true;;) pause();
  }).detach();
  while (!running) std::this_thread::yield();
}

void PrintTo(Threads threads, std::ostream* out) {
  *out << std::array{"NoThreads", "ThreadsFirst", "ThreadsLater"}[raw(threads)];
}

void reach(Threads now, Threads wanted) {
  if (now == wanted) start_idle_thread();
}

CountingThread::CountingThread(std::vector<u64*> words) : words_(std::move(words)) {
  for (u64* word : words_) *word = 0;
  thread_ = std::thread([this] {
    while (!stopping_) {
      for (volatile u64* word : words_) *word = *word + 1;
      // The test, its peer and the daemon may need this CPU.
      if (++rounds_ % 512 == 0) usleep(1);
    }
  });
  while (rounds_ == 0) std::this_thread::yield();
}

u64 CountingThread::stop() {
  stopping_ = true;
  if (thread_.joinable()) thread_.join();
  return rounds_;
}

testing::AssertionResult CountingThread::lost_no_store() {
  const u64 rounds = stop();
  for (const u64* word : words_) {
    if (*word != rounds) {
      return testing::AssertionFailure() << word << " counted " << *word << " of " << rounds;
    }
  }
  return testing::AssertionSuccess();
}

std::vector<u64*> word_in_each_page(Bytes bytes, u64 offset) {
  std::vector<u64*> words;
  for (; offset + sizeof(u64) <= bytes.size(); offset += kPageSize) {
    words.push_back(reinterpret_cast<u64*>(&bytes[offset]));
  }
  return words;
}

void PrintTo(Fork how, std::ostream* out) {
  *out << std::array{"Fork", "ForkWithoutHandlers", "Clone", "ForkSystemCall"}[raw(how)];
}

Child::Child(const std::function<void()>& body, Fork how) {
  void* argument = const_cast<std::function<void()>*>(&body);
  fflush(stdout);
  switch (how) {
    case Fork::kFork:
      pid_ = fork();
      break;
    case Fork::kWithoutHandlers:
      pid_ = _Fork();
      break;
    case Fork::kClone: {
      alignas(16) static std::array<u8, 1 << 20> stack;
      pid_ = clone(child_main, stack.data() + stack.size(), SIGCHLD, argument);
      break;
    }
    case Fork::kSystemCall:
#ifdef SYS_fork
      pid_ = syscall(SYS_fork);
#else
      pid_ = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
#endif
      break;
  }
  if (pid_ == 0) child_main(argument);
  require(pid_ > 0, "forking");
  siginfo_t stopped_or_dead{};
  require(waitid(P_PID, pid_, &stopped_or_dead, WSTOPPED | WEXITED | WNOWAIT) == 0, "waitid");
}

Child::~Child() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Child::resume() const { kill(pid_, SIGCONT); }

testing::AssertionResult Child::finish() {
  resume();
  int status = -1;
  waitpid(std::exchange(pid_, 0), &status, 0);
  if (status == 0) return testing::AssertionSuccess();
  if (WIFEXITED(status)) return testing::AssertionFailure() << "the child failed";
  return testing::AssertionFailure() << "the child was killed: " << strsignal(WTERMSIG(status));
}

void run_in_child(const std::function<void()>& body, Fork how) {
  EXPECT_TRUE(Child(body, how).finish());
}

void end_child() {
  fflush(stdout);
  _exit(count_failures() == failures_before_fork ? 0 : 1);
}

u64 status_kib(const char* field, pid_t pid) {
  return strtoull(status_field(pid, field).c_str(), nullptr, 10);
}

}  // namespace uhca::test
