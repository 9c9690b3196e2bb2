#include "base/event_loop.h"

#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include "base/fd.h"

namespace uhca {
namespace {

using namespace std::chrono_literals;

TEST(EventLoop, RunsTimersInOrderAndSkipsCancelledOnes) {
  auto loop = *EventLoop::create();
  std::string order;
  auto early = loop->after(0ms, [&] { order += 'a'; });
  auto cancelled = loop->after(1ms, [&] { order += 'b'; });
  auto late = loop->after(2ms, [&] {
    order += 'c';
    loop->stop();
  });
  cancelled.cancel();
  loop->run();
  EXPECT_EQ(order, "ac");
  EXPECT_FALSE(early.pending());
}

TEST(EventLoop, RunsDeferredCallsInOrderAndAnEndlessChainStarvesNothing) {
  auto loop = *EventLoop::create();
  std::string order;
  auto first = loop->after(0ms, [&] { order += 'a'; });
  auto cancelled = loop->after(0ms, [&] { order += 'b'; });
  auto last = loop->after(0ms, [&] { order += 'c'; });
  cancelled.cancel();
  EXPECT_TRUE(first.pending() && !cancelled.pending() && last.pending());

  EventLoop::Handle chain;
  const std::function<void()> again = [&] { chain = loop->after(0ms, again); };
  again();
  auto timer = loop->after(1ms, [&] { loop->stop(); });
  loop->run();
  EXPECT_EQ(order, "ac");
  EXPECT_TRUE(chain.pending());
}

TEST(EventLoop, LetsAWatchCancelItself) {
  auto loop = *EventLoop::create();
  const Fd ready(eventfd(1, EFD_CLOEXEC));
  int calls = 0;
  EventLoop::Handle watch;
  watch = *loop->watch(ready.get(), EPOLLIN, [&](u32) {
    watch.cancel();
    ++calls;
  });
  loop->run_once(0ms);
  loop->run_once(0ms);
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace uhca
