// A child gets its own copy of registered pages, and never shares a store with its parent.
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/model/memory/connection.h"

namespace uhca::test {
namespace {

class EachFork : public testing::TestWithParam<std::tuple<Fork, Threads>> {};

TEST_P(EachFork, SeparatesParentAndChildWhileTrafficGoesOn) {
  const auto [how, threads] = GetParam();
  const Device device;
  Connection connection(device, Origin::kPeer);
  const Pages pages(2 * kSpan);
  const Bytes touched = pages.bytes().first(kSpan);
  const Bytes untouched = pages.bytes().last(kSpan);
  reach(Threads::kBeforeRegistering, threads);
  auto mr = device.register_memory(pages.bytes());
  reach(Threads::kAfterRegistering, threads);
  fill(touched, 1);

  const auto check_and_scribble = [&] {
    EXPECT_TRUE(holds(touched, 1));
    EXPECT_TRUE(is_zero(untouched));
    fill(pages.bytes(), 9);
  };
  Child first(check_and_scribble, how);
  Child second(check_and_scribble, how);
  Child third(check_and_scribble, how);
  EXPECT_TRUE(first.finish());
  EXPECT_TRUE(holds(touched, 1));
  expect_attached(connection, Remote::of(*mr), touched);
  fill(untouched, 2);
  EXPECT_TRUE(second.finish());
  mr.reset();
  EXPECT_TRUE(third.finish());
  EXPECT_TRUE(holds(untouched, 2));
}

INSTANTIATE_TEST_SUITE_P(Forking, EachFork,
                         testing::Combine(testing::ValuesIn(kAllForks),
                                          testing::ValuesIn(kAllThreads)),
                         CaseName());

TEST(Forking, AStoringThreadAndAChildNeverMeet) {
  const Device device;
  const Pages pages(16 * kSpan);
  const auto mr = device.register_memory(pages.bytes());
  CountingThread thread(word_in_each_page(pages.bytes()));
  for (int round = 0; round < 10; ++round) {
    run_in_child([&] {
      const std::vector<u8> before(pages.data(), pages.data() + pages.bytes().size());
      usleep(2000);
      EXPECT_EQ(std::memcmp(pages.data(), before.data(), before.size()), 0);
      fill(pages.bytes(), 9);
    });
  }
  EXPECT_TRUE(thread.lost_no_store());
}

class ForkWithThreads : public testing::TestWithParam<Threads> {};

TEST_P(ForkWithThreads, KeepsAnEarlierChildHandlersStoreInTheChild) {
  static const Pages pages(kSpan);
  pthread_atfork(nullptr, nullptr, [] { fill(pages.bytes(), 2); });
  const Device device;
  reach(Threads::kBeforeRegistering, GetParam());
  fill(pages.bytes(), 1);
  const auto mr = device.register_memory(pages.bytes());
  reach(Threads::kAfterRegistering, GetParam());
  run_in_child([] { EXPECT_TRUE(holds(pages.bytes(), 2)); });
  EXPECT_TRUE(holds(pages.bytes(), 1));
}

TEST_P(ForkWithThreads, AfterForkInitAChildLacksThePagesWhileTheyAreRegistered) {
  ASSERT_EQ(ibv_fork_init(), 0);
  const Device device;
  Connection connection(device, Origin::kPeer);
  const Pages pages(3 * kSpan);
  const Bytes bytes = pages.bytes().subspan(kSpan, kSpan);
  fill(pages.bytes().first(kSpan), 1);
  reach(Threads::kBeforeRegistering, GetParam());
  auto mr = device.register_memory(bytes);
  reach(Threads::kAfterRegistering, GetParam());
  run_in_child([&] {
    for (u64 offset = 0; offset < kSpan; offset += kPageSize) {
      ASSERT_NE(msync(&bytes[offset], kPageSize, MS_ASYNC), 0) << "a page is mapped";
    }
    EXPECT_TRUE(holds(pages.bytes().first(kSpan), 1));
  });
  expect_attached(connection, Remote::of(*mr), bytes);
  fill(bytes, 2);
  mr.reset();
  run_in_child([&] { EXPECT_TRUE(holds(bytes, 2)); });
}

void fill_registered_memory(Channel& /*channel*/) {
  const Device device;
  const Pages pages(64 * kSpan);
  fill(pages.bytes(), 5);
  const auto mr = device.register_memory(pages.bytes());
  fill(pages.bytes(), 6);
}

TEST_P(ForkWithThreads, LeavesAnOrphanItsBytes) {
  ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
  const Fd gate(ends[0]);
  Fd gate_keeper(ends[1]);
  run_in_child([&] {
    gate_keeper.reset();
    const Device device;
    const Pages kept(2 * kSpan);
    const Pages released(2 * kSpan);
    reach(Threads::kBeforeRegistering, GetParam());
    const auto kept_mr = device.register_memory(kept.bytes());
    auto released_mr = device.register_memory(released.bytes());
    reach(Threads::kAfterRegistering, GetParam());
    for (const Pages* pages : {&kept, &released}) fill(pages->bytes().first(kSpan), 1);
    released_mr.reset();
    if (fork() != 0) end_child();
    char nothing = 0;
    EXPECT_EQ(read(gate.get(), &nothing, 1), 0);
    for (const Pages* pages : {&kept, &released}) {
      EXPECT_TRUE(holds(pages->bytes().first(kSpan), 1));
      EXPECT_TRUE(is_zero(pages->bytes().last(kSpan)));
    }
    end_child();
  });
  for (const char* node : {"host0", "host1", "host0"}) {
    EXPECT_TRUE(Peer(fill_registered_memory, node).finish());
  }
  const Device device;
  const Pages pages(64 * kSpan);
  const auto mr = device.register_memory(pages.bytes());
  fill(pages.bytes(), 7);
  gate_keeper.reset();
  int status = -1;
  EXPECT_GT(wait(&status), 0);
  EXPECT_EQ(status, 0);
}

INSTANTIATE_TEST_SUITE_P(Forking, ForkWithThreads, testing::ValuesIn(kAllThreads), CaseName());

}  // namespace
}  // namespace uhca::test
