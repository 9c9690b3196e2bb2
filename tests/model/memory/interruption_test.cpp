// Changes of mapping that meet a transfer, and signals that meet either.
#include <sys/time.h>
#include <sys/wait.h>

#include <csetjmp>
#include <csignal>

#include "tests/model/memory/connection.h"

namespace uhca::test {
namespace {

void in_microseconds(long delay, void (*handler)(int)) {
  signal(SIGALRM, handler);
  const itimerval timer{.it_value = {.tv_usec = delay}};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

// The region is large, so that the writer comes back while its page table is still being rewritten.
TEST(Interruptions, AWriterThatResumesAfterOneChangeIsStoppedByTheNext) {
  constexpr u64 kSize = u64{1} << 30;
  start_idle_thread();
  const Device device;
  Connection connection(device, Origin::kLoopback);
  for (int round = 0; round < 30; ++round) {
    const Pages pages(kSize);
    const auto mr = device.register_memory(pages.bytes());
    {
      const std::jthread writer([&](const std::stop_token& token) {
        while (!token.stop_requested()) connection.write(Remote::of(*mr), pattern(64, 1));
      });
      usleep(1000);
      ASSERT_EQ(mprotect(pages.data(), kSize, kReadAndWrite), 0);
      usleep(1000);
      ASSERT_EQ(
          mmap(pages.data(), kSize, kReadAndWrite, kAnonymous | MAP_FIXED | MAP_NORESERVE, -1, 0),
          pages.data());
      usleep(1000);
    }
    ASSERT_TRUE(is_zero(pages.bytes().first(64))) << "in round " << round;
  }
}

Bytes handlers_pages;
volatile sig_atomic_t handled = 0;

void protect_the_pages(int /*signal*/) {
  mprotect(handlers_pages.data(), handlers_pages.size(), kReadAndWrite);
  handled = 1;
}

void fork_a_child(int /*signal*/) {
  const pid_t child = _Fork();
  if (child == 0) _exit(0);
  waitpid(child, nullptr, 0);
  handled = 1;
}

TEST(Interruptions, AHandlerThatEndsSharingInTheMiddleOfAPostLosesNoByte) {
  constexpr u64 kSize = 32 << 20;
  const Device device;
  const Endpoint queues(device, kQueuesOnly);
  connect(queues.qp.get(), device.address_of(*queues.qp));
  for (const auto handler : {protect_the_pages, fork_a_child}) {
    const Pages source(kSize);
    const Pages target(kSize);
    fill(source.bytes(), 1);
    fill(target.bytes(), 2);
    const auto from = device.register_memory(source.bytes());
    const auto to = device.register_memory(target.bytes());
    // After a first message the daemon has traced the route, and the post does the copying.
    perform(queues.qp.get(), {IBV_WR_RDMA_WRITE, part(*from, 0, 8), Remote::of(*to)});
    handlers_pages = target.bytes();
    handled = 0;
    in_microseconds(700, handler);
    perform(queues.qp.get(), {IBV_WR_RDMA_WRITE, part(*from, 0, kSize), Remote::of(*to)});
    ASSERT_TRUE(soon([] { return handled != 0; }));
    EXPECT_TRUE(holds(target.bytes(), 1));
  }
}

sigjmp_buf way_out;

void protect_until_a_handler_jumps(Bytes pages, long microseconds) {
  if (sigsetjmp(way_out, 1) != 0) return;
  in_microseconds(microseconds, [](int) { siglongjmp(way_out, 1); });
  for (;;) mprotect(pages.data(), pages.size(), kReadAndWrite);
}

TEST(Interruptions, AHandlerThatJumpsOutOfAChangeLeavesTheRegionWorking) {
  const Device device;
  Connection connection(device, Origin::kPeer);
  const Pages pages(64 << 20);
  const auto mr = device.register_memory(pages.bytes());
  for (long round = 0; round < 20; ++round) {
    protect_until_a_handler_jumps(pages.bytes(), 1000 + 37 * round);
    expect_attached(connection, Remote::of(*mr), pages.bytes().first(kSpan));
  }
}

}  // namespace
}  // namespace uhca::test
