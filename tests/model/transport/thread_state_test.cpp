#include "model/shared/thread_state.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

namespace uhca::model {
namespace {

// Exits with the state that the first process of a new PID namespace finds for itself.
[[noreturn]] void exit_with_state_in_new_namespace() {
  if (unshare(CLONE_NEWPID) != 0) _exit(100);
  if (fork() == 0) _exit(raw(state_of(getpid(), gettid())));
  int status = 0;
  wait(&status);
  _exit(WEXITSTATUS(status));
}

TEST(ThreadState, OfARunningThreadIsBusy) {
  EXPECT_EQ(state_of(getpid(), gettid()), ThreadState::kBusy);
}

// If the daemon took a running thread for a sleeping one, it would not wait for its stores.
TEST(ThreadState, IsNotReadFromAnotherNamespacesProc) {
  EXPECT_EXIT(exit_with_state_in_new_namespace(),
              testing::ExitedWithCode(raw(ThreadState::kUnknown)), "");
}

}  // namespace
}  // namespace uhca::model
