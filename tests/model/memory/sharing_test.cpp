// Registered pages are shared where that cannot be seen, and keep all that they carry when the
// sharing ends.
#include <linux/futex.h>
#include <sys/syscall.h>

#include "tests/model/memory/connection.h"
#include "tests/support/holdings.h"

namespace uhca::test {
namespace {

TEST(Sharing, TakesWholePagesAndOutlastsTheStartOfThreads) {
  const Device device;
  Connection connection(device, Origin::kPeer);
  const Pages pages(kSpan);
  const Bytes bytes = pages.bytes().subspan(100, kSpan - 200);
  const auto mr = device.register_memory(bytes);
  start_idle_thread();
  expect_attached(connection, Remote::of(*mr), bytes);
  EXPECT_FALSE(is_shared(&bytes.front()));
  EXPECT_TRUE(is_shared(&bytes[kPageSize]));
  EXPECT_FALSE(is_shared(&bytes.back()));
}

TEST(Sharing, LeavesAThreadedProgramsPagesAlone) {
  const Device device;
  Connection connection(device, Origin::kPeer);
  start_idle_thread();
  const Pages pages(kSpan);
  const auto mr = device.register_memory(pages.bytes());
  EXPECT_FALSE(is_shared(pages.data()));
  expect_attached(connection, Remote::of(*mr), pages.bytes());
}

// Something that ends sharing. It spares the bytes of the region, but for the last page's, and the
// attributes of its first half.
using Disturbance = Named<void(Owned<ibv_mr>& mr, Bytes bytes)>;

template <Fork kHow>
void fork_a_child(Owned<ibv_mr>& /*mr*/, Bytes bytes) {
  run_in_child([] {}, kHow);
  EXPECT_FALSE(is_shared(&bytes.back()));
}

constexpr Disturbance kDeregister{"Deregister", [](Owned<ibv_mr>& mr, Bytes bytes) {
                                    EXPECT_EQ(ibv_dereg_mr(mr.release()), 0);
                                    EXPECT_FALSE(is_shared(&bytes.back()));
                                  }};
constexpr Disturbance kForkAChild{"Fork", fork_a_child<Fork::kFork>};
constexpr std::array<Disturbance, 10> kDisturbances{{
    kDeregister,
    kForkAChild,
    {"ForkWithoutHandlers", fork_a_child<Fork::kWithoutHandlers>},
    {"Clone", fork_a_child<Fork::kClone>},
    {"ForkSystemCall", fork_a_child<Fork::kSystemCall>},
    {"Mprotect",
     [](Owned<ibv_mr>&, Bytes bytes) {
       u8* last = bytes.last(kPageSize).data();
       EXPECT_EQ(mprotect(last, kPageSize, PROT_READ), 0);
       EXPECT_TRUE(mapping_at(last).contains(" r--p ")) << mapping_at(last);
       const Bytes half = bytes.last(bytes.size() / 2);
       EXPECT_EQ(mprotect(half.data(), half.size(), kReadAndWrite), 0);
     }},
    {"Munmap",
     [](Owned<ibv_mr>&, Bytes bytes) {
       u8* last = bytes.last(kPageSize).data();
       EXPECT_EQ(munmap(last, kPageSize), 0);
       map_unseen(reinterpret_cast<u64>(last), kPageSize);
     }},
    {"Mremap",
     [](Owned<ibv_mr>&, Bytes bytes) {
       const Bytes half = bytes.last(bytes.size() / 2);
       EXPECT_EQ(mremap(half.data(), half.size(), half.size() - kPageSize, 0), half.data());
       map_unseen(reinterpret_cast<u64>(half.last(kPageSize).data()), kPageSize);
     }},
    {"MmapOver",
     [](Owned<ibv_mr>&, Bytes bytes) {
       const Bytes last = bytes.last(kPageSize);
       EXPECT_EQ(mmap(last.data(), kPageSize, kReadAndWrite, kAnonymous | MAP_FIXED, -1, 0),
                 last.data());
       EXPECT_TRUE(is_zero(last));
     }},
    {"Madvise",
     [](Owned<ibv_mr>&, Bytes bytes) {
       const Bytes last = bytes.last(kPageSize);
       EXPECT_EQ(madvise(last.data(), kPageSize, MADV_DONTNEED), 0);
       EXPECT_TRUE(is_zero(last));
       EXPECT_FALSE(is_shared(last.data()));
     }},
}};

const auto kLaterOrNever = testing::Values(Threads::kNever, Threads::kAfterRegistering);

class Disturbed : public testing::TestWithParam<std::tuple<Disturbance, Threads>> {
 protected:
  void register_pages(Bytes bytes) {
    bytes_ = bytes;
    mr_ = device_.register_memory(bytes);
  }

  // In a threaded case, another thread stores to each page of `busy` meanwhile.
  void disturb(Bytes busy) {
    const auto& [disturbance, threads] = GetParam();
    std::optional<CountingThread> thread;
    if (threads != Threads::kNever) thread.emplace(word_in_each_page(busy));
    disturbance.run(mr_, bytes_);
    if (thread) {
      EXPECT_TRUE(thread->lost_no_store());
    }
  }

  Device device_;
  Bytes bytes_;
  Owned<ibv_mr> mr_{nullptr, ibv_dereg_mr};
};

TEST_P(Disturbed, KeepsBytesAndUntouchedPagesAndTheRegionWorks) {
  constexpr u64 kSize = u64{2} << 30;
  Connection connection(device_, Origin::kLoopback);
  const Pages pages(kSize);
  const Bytes early = pages.bytes().first(kSpan);
  const Bytes late = pages.bytes().last(8 * kSpan).first(kSpan);
  const u64 peak_kib = status_kib("VmHWM:");
  fill(early, 1);
  register_pages(pages.bytes());
  EXPECT_TRUE(is_shared(late.data()));
  fill(late, 2);
  disturb(pages.bytes().last(4 * kSpan).first(4 * kSpan - kPageSize));

  EXPECT_TRUE(holds(early, 1));
  EXPECT_TRUE(holds(late, 2));
  EXPECT_TRUE(is_zero(pages.bytes().subspan(kSize / 2, kSpan)));
  if (mr_) expect_attached(connection, Remote::of(*mr_) + (late.data() - pages.data()), late);
  mr_.reset();
  EXPECT_TRUE(holds(early, 1));
  EXPECT_LT(status_kib("VmHWM:") - peak_kib, 100 << 10);
}

// Pages 0 to 2 get their attributes before the registration, and pages 4 to 6 after it.
TEST_P(Disturbed, KeepsProtectionAndAdviceAboutForks) {
  const Pages pages(kSpan);
  const auto page = [&](u64 index) { return pages.bytes().subspan(index * kPageSize, kPageSize); };
  const auto advise = [&](u64 first) {
    EXPECT_EQ(madvise(page(first).data(), kPageSize, MADV_DONTFORK), 0);
    EXPECT_EQ(madvise(page(first + 1).data(), kPageSize, MADV_WIPEONFORK), 0);
  };
  const auto check = [&](u64 first) {
    EXPECT_TRUE(has_vm_flag(page(first).data(), "dc")) << "page " << first;
    EXPECT_TRUE(has_vm_flag(page(first + 1).data(), "wf")) << "page " << first + 1;
    EXPECT_TRUE(mapping_at(page(first + 2).data()).contains(first == 0 ? " rwxp " : " r--p "));
  };
  fill(pages.bytes(), 1);
  advise(0);
  ASSERT_EQ(mprotect(page(2).data(), kPageSize, kReadAndWrite | PROT_EXEC), 0);
  register_pages(pages.bytes());
  check(0);
  advise(4);
  ASSERT_EQ(mprotect(page(6).data(), kPageSize, PROT_READ), 0);
  disturb(pages.bytes().subspan(kSpan / 2, kSpan / 4));

  check(0);
  check(4);
  run_in_child([&] {
    for (const u64 first : {0, 4}) {
      EXPECT_NE(msync(page(first).data(), kPageSize, MS_ASYNC), 0);
      EXPECT_TRUE(is_zero(page(first + 1)));
    }
  });
  mr_.reset();
  EXPECT_TRUE(holds(pages.bytes().first(kSpan / 2), 1));
}

INSTANTIATE_TEST_SUITE_P(Sharing, Disturbed,
                         testing::Combine(testing::ValuesIn(kDisturbances), kLaterOrNever),
                         CaseName());

class Locked : public Disturbed {};

TEST_P(Locked, StaysLocked) {
  const Pages pages(kSpan);
  u8* before = pages.data();
  u8* after = pages.data() + 4 * kPageSize;
  fill(pages.bytes(), 1);
  ASSERT_EQ(mlock(before, 2 * kPageSize), 0);
  register_pages(pages.bytes());
  EXPECT_TRUE(has_vm_flag(before, "lo"));
  ASSERT_EQ(mlock(after, 2 * kPageSize), 0);
  disturb(pages.bytes().subspan(kSpan / 2, kSpan / 4));
  EXPECT_TRUE(has_vm_flag(before, "lo"));
  EXPECT_TRUE(has_vm_flag(after, "lo"));
  mr_.reset();
  EXPECT_TRUE(has_vm_flag(before, "lo"));
  EXPECT_TRUE(has_vm_flag(after, "lo"));
  EXPECT_FALSE(has_vm_flag(before + 2 * kPageSize, "lo"));
  EXPECT_TRUE(holds(pages.bytes().first(kSpan / 2), 1));
}

INSTANTIATE_TEST_SUITE_P(Locking, Locked,
                         testing::Combine(testing::ValuesIn(kDisturbances), kLaterOrNever),
                         CaseName());

class OnceShared : public Disturbed {};

TEST_P(OnceShared, IsOrdinaryMemoryInTheParentAndInAChild) {
  const Pages pages(4 * kSpan);
  const auto quarter = [&](u64 index) { return pages.bytes().subspan(index * kSpan, kSpan); };
  register_pages(pages.bytes());
  ASSERT_TRUE(is_shared(pages.data()));
  for (u64 index = 0; index < 4; ++index) fill(quarter(index), index);
  disturb(quarter(3));

  const auto use = [&] {
    EXPECT_EQ(madvise(quarter(0).data(), kSpan, MADV_DONTNEED), 0);
    EXPECT_TRUE(is_zero(quarter(0)));
    EXPECT_EQ(madvise(quarter(1).data(), kSpan, MADV_FREE), 0);
    fill(quarter(1), 9);
    auto* grown = static_cast<u8*>(mremap(quarter(2).data(), kSpan, 3 * kSpan, MREMAP_MAYMOVE));
    ASSERT_NE(grown, MAP_FAILED) << strerror(errno);
    EXPECT_TRUE(holds({grown, kSpan}, 2));
    EXPECT_TRUE(is_zero({grown + kSpan, 2 * kSpan}));
    fill({grown, 3 * kSpan}, 8);
    EXPECT_EQ(madvise(grown, kSpan, MADV_DONTNEED), 0);
    EXPECT_TRUE(is_zero({grown, kSpan}));
    EXPECT_TRUE(holds(quarter(1), 9));
  };
  run_in_child(use);
  use();
}

INSTANTIATE_TEST_SUITE_P(Sharing, OnceShared,
                         testing::Combine(testing::Values(kDeregister, kForkAChild), kLaterOrNever),
                         CaseName());

// A thread that waits on a futex until its word is set.
class Waiter {
 public:
  Waiter(u8* word, int flags) : word_(reinterpret_cast<u32*>(word)), flags_(flags) {
    thread_ = std::thread([this] {
      const timespec patience{.tv_sec = 3};
      id_ = gettid();
      while (__atomic_load_n(word_, __ATOMIC_SEQ_CST) == 0) {
        timed_out_ =
            syscall(SYS_futex, word_, FUTEX_WAIT | flags_, 0, &patience) != 0 && errno == ETIMEDOUT;
      }
    });
    await_sleep();
  }

  bool can_be_woken() {
    await_sleep();
    __atomic_store_n(word_, 1, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, word_, FUTEX_WAKE | flags_, 1);
    thread_.join();
    return !timed_out_;
  }

 private:
  void await_sleep() const {
    EXPECT_TRUE(soon([&] { return status_field(id_, "State:").contains("sleeping"); }));
  }

  u32* word_;
  int flags_;
  std::atomic<pid_t> id_ = 0;
  bool timed_out_ = false;
  std::thread thread_;
};

class Futex : public testing::TestWithParam<Disturbance> {};

TEST_P(Futex, WakesAThreadThatWaitedSinceBefore) {
  const Device device;
  const Pages pages(kSpan);
  auto mr = device.register_memory(pages.bytes());
  ASSERT_TRUE(is_shared(pages.data()));
  Waiter on_private(pages.data() + kSpan / 2 + 64, FUTEX_PRIVATE_FLAG);
  Waiter on_shared(pages.data() + kSpan / 2 + kPageSize + 68, 0);
  GetParam().run(mr, pages.bytes());
  EXPECT_TRUE(on_private.can_be_woken());
  EXPECT_TRUE(on_shared.can_be_woken());
}

INSTANTIATE_TEST_SUITE_P(Sharing, Futex, testing::ValuesIn(kDisturbances), CaseName());

TEST(Sharing, RegistrationLeavesAFutexWaiterWakeable) {
  const Device device;
  const Pages pages(kSpan);
  Waiter on_private(pages.data() + 64, FUTEX_PRIVATE_FLAG);
  Waiter on_shared(pages.data() + kPageSize + 68, 0);
  const auto mr = device.register_memory(pages.bytes());
  EXPECT_TRUE(on_private.can_be_woken());
  EXPECT_TRUE(on_shared.can_be_woken());
}

}  // namespace
}  // namespace uhca::test
