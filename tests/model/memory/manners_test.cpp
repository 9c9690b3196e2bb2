// The library leaves a program its standard descriptors, its errno and its completions, and says
// so when it cannot reach the program's memory.
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/model/memory/connection.h"

namespace uhca::test {
namespace {

TEST(Manners, NeverTakesAStandardDescriptor) {
  const std::array saved{Fd(dup(0)), Fd(dup(1)), Fd(dup(2))};
  std::string taken;
  std::string failure;
  for (const int fd : {0, 1, 2}) close(fd);
  try {
    const Device device;
    Connection connection(device, Origin::kLoopback);
    const Owned<ibv_comp_channel> channel(ibv_create_comp_channel(device.context()),
                                          ibv_destroy_comp_channel);
    require(channel != nullptr, "ibv_create_comp_channel");
    const Pages pages(kSpan);
    const auto mr = device.register_memory(pages.bytes());
    for (const int fd : {0, 1, 2}) {
      if (write(fd, "text\n", 5) >= 0 || fcntl(fd, F_GETFD) >= 0) taken += std::to_string(fd) + " ";
    }
    if (taken.empty()) {
      connection.write(Remote::of(*mr), pattern(kSpan, 1));
      require(holds(pages.bytes(), 1), "a WRITE");
      device.create_cq(1);
    }
  } catch (const std::exception& error) {
    failure = error.what();
  }
  for (const int fd : {0, 1, 2}) dup2(saved[fd].get(), fd);
  EXPECT_EQ(taken, "");
  EXPECT_EQ(failure, "");
}

TEST(Manners, ACallThatSucceedsLeavesErrnoAlone) {
  const Device device;
  const Pages pages(kSpan);
  const auto expect_untouched = [](const char* call, bool succeeded) {
    const int error = std::exchange(errno, EDOM);
    EXPECT_TRUE(succeeded) << call;
    EXPECT_EQ(error, EDOM) << call;
    errno = EDOM;
  };
  for (int round = 0; round < 200 && !HasFailure(); ++round) {
    if (round == 100) start_idle_thread();
    errno = EDOM;
    ibv_pd* pd = ibv_alloc_pd(device.context());
    expect_untouched("ibv_alloc_pd", pd != nullptr);
    ibv_cq* cq = ibv_create_cq(device.context(), 4, nullptr, nullptr, 0);
    expect_untouched("ibv_create_cq", cq != nullptr);
    ibv_mr* mr = ibv_reg_mr(pd, pages.data(), kSpan, kAllAccess);
    expect_untouched("ibv_reg_mr", mr != nullptr);
    if (round % 4 == 1) {
      expect_untouched("mprotect", mprotect(pages.data(), kPageSize, kReadAndWrite) == 0);
    } else if (round % 4 == 2) {
      expect_untouched("madvise", madvise(pages.data(), kPageSize, MADV_DONTNEED) == 0);
    }
    expect_untouched("ibv_dereg_mr", ibv_dereg_mr(mr) == 0);
    expect_untouched("ibv_destroy_cq", ibv_destroy_cq(cq) == 0);
    expect_untouched("ibv_dealloc_pd", ibv_dealloc_pd(pd) == 0);
  }
}

// This neighbour touches nothing but its own memory.
void unmap_registered_pages(Channel& channel) {
  constexpr u64 kSize = 64 * kPageSize;
  const Device device;
  channel.meet();
  while (!channel.readable()) {
    auto* memory = static_cast<u8*>(mmap(nullptr, kSize, kReadAndWrite, kAnonymous, -1, 0));
    const auto mr = device.register_memory({memory, kSize});
    for (u64 offset = 0; offset < kSize; offset += kPageSize) munmap(memory + offset, kPageSize);
  }
}

TEST(Manners, ResizingBesideABusyNeighbourLosesNoCompletion) {
  Peer neighbour(unmap_registered_pages, "host0");
  const Device device;
  const Connection connection(device, Origin::kLoopback);
  const Pages pages(kSpan);
  const auto mr = device.register_memory(pages.bytes());
  ibv_cq* cq = connection.qp()->send_cq;
  neighbour.meet();
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  for (u64 round = 0; std::chrono::steady_clock::now() < end; ++round) {
    post(connection.qp(), {IBV_WR_RDMA_WRITE, part(*mr, 0, 8), connection.far_buffer(), round});
    std::optional<ibv_wc> completion;
    ASSERT_TRUE(soon([&] { return (completion = poll(cq)).has_value(); })) << round;
    ASSERT_EQ(completion->status, IBV_WC_SUCCESS);
    ASSERT_EQ(completion->wr_id, round);
    ASSERT_EQ(ibv_resize_cq(cq, 1024 << round % 3), 0);
  }
  neighbour.send('q');
  EXPECT_TRUE(neighbour.finish());
}

// Only root could copy from or to such a process, and these cases run as an ordinary user.
void become_non_dumpable() {
  require(geteuid() != 0, "being an ordinary user");
  require(prctl(PR_SET_DUMPABLE, 0) == 0, "prctl");
}

void expect_unreachable(const Device& device, Bytes bytes) {
  fill(bytes, 1);
  for (const int access : {kAllAccess, int{IBV_ACCESS_LOCAL_WRITE}, int{IBV_ACCESS_REMOTE_READ}}) {
    errno = 0;
    const Owned<ibv_mr> mr(ibv_reg_mr(device.pd(), bytes.data(), bytes.size(), access),
                           ibv_dereg_mr);
    EXPECT_EQ(errno, EPERM);
    EXPECT_EQ(mr, nullptr) << "access " << access;
  }
  EXPECT_TRUE(holds(bytes, 1));
  EXPECT_FALSE(is_shared(&bytes[bytes.size() / 2]));
}

TEST(NonDumpable, CannotRegisterPartsOfPages) {
  become_non_dumpable();
  const Device device;
  const Pages pages(kSpan);
  expect_unreachable(device, pages.bytes().subspan(8));
  expect_unreachable(device, pages.bytes().first(100));
}

TEST(NonDumpable, CannotRegisterOnceItHasThreads) {
  become_non_dumpable();
  const Device device;
  start_idle_thread();
  const Pages pages(kSpan);
  expect_unreachable(device, pages.bytes());
}

// Each side reads the first half of the other's pages into the second half of its own.
void read_each_other(Channel& channel) {
  become_non_dumpable();
  const Device device;
  const Endpoint queues(device, kQueuesOnly);
  const Pages pages(2 * kSpan);
  fill(pages.bytes().first(kSpan), getpid());
  auto mr = device.register_memory(pages.bytes());
  // Both of these give sharing up, which nothing else could take the place of here.
  const pid_t child = fork();
  if (child == 0) _exit(0);
  EXPECT_EQ(waitpid(child, nullptr, 0), child);
  EXPECT_EQ(mprotect(pages.data(), kSpan, kReadAndWrite), 0);
  channel.connect(device, queues.qp.get());
  perform(queues.qp.get(),
          {IBV_WR_RDMA_READ, part(*mr, kSpan, kSpan), channel.trade(Remote::of(*mr))});
  const pid_t other = channel.trade(getpid());
  mr.reset();
  EXPECT_TRUE(holds(pages.bytes().first(kSpan), getpid()));
  EXPECT_TRUE(holds(pages.bytes().last(kSpan), other));
}

TEST(NonDumpable, TwoSuchProcessesReadEachOthersWholePages) {
  Peer peer(read_each_other);
  read_each_other(peer);
  EXPECT_TRUE(peer.finish());
}

}  // namespace
}  // namespace uhca::test
