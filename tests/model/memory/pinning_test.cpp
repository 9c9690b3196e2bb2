// A region stands for the pages that were registered, as if a card had pinned them, and not for
// whatever lies at their address later.
#include <sys/shm.h>
#include <sys/syscall.h>

#include "tests/model/memory/connection.h"

namespace uhca::test {
namespace {

class Pinned : public testing::TestWithParam<std::tuple<Origin, Threads>> {
 protected:
  // The region leaves out a few bytes at each end, so that it has both whole and partial pages.
  static Bytes inner(Bytes bytes) { return bytes.subspan(8, bytes.size() - 16); }

  void register_pages(Bytes bytes) {
    fill(inner(bytes), 1);
    reach(Threads::kBeforeRegistering, std::get<Threads>(GetParam()));
    mr_ = device_.register_memory(inner(bytes));
    reach(Threads::kAfterRegistering, std::get<Threads>(GetParam()));
    // A first message lets the device cache whatever it likes about the region.
    connection_.write(region(), pattern(mr_->length, 1));
  }
  Remote region() const { return Remote::of(*mr_); }
  Bytes map_successor() const { return map_unseen(region().address, mr_->length); }

  Device device_;
  Connection connection_{device_, std::get<Origin>(GetParam())};
  Pages pages_{kSpan};
  Owned<ibv_mr> mr_{nullptr, ibv_dereg_mr};
};

TEST_P(Pinned, DmaIgnoresALaterMprotect) {
  register_pages(pages_.bytes());
  const u64 size = mr_->length;
  u64 seed = 1;
  for (const int protection : {PROT_READ, PROT_NONE}) {
    SCOPED_TRACE(protection == PROT_READ ? "PROT_READ" : "PROT_NONE");
    ASSERT_EQ(mprotect(pages_.data(), kSpan, protection), 0);
    EXPECT_TRUE(holds(connection_.read(region(), size), seed));
    connection_.write(region(), pattern(size, ++seed));
    EXPECT_TRUE(holds(connection_.read(region(), size), seed));
    for (const u64 length : {33, 1000, 1000, 1000, 40'000}) {
      connection_.send(part(*mr_, 4000, length), pattern(length, ++seed));
      EXPECT_TRUE(holds(connection_.read(region() + 4000, length), seed));
    }
    const u64 before = connection_.fetch_and_add(region() + kPageSize, 5);
    EXPECT_EQ(connection_.fetch_and_add(region() + kPageSize, 0), before + 5);

    // The pages are now the local buffer of the program's own requests.
    connection_.write(region(), pattern(size, ++seed));
    perform(connection_.qp(), {IBV_WR_RDMA_WRITE, part(*mr_, 0, size), connection_.far_buffer()});
    perform(connection_.qp(), {IBV_WR_RDMA_READ, part(*mr_, 8, 100), connection_.far_buffer()});
    perform(connection_.qp(), {IBV_WR_RDMA_READ, part(*mr_, 0, size), connection_.far_buffer()});
    EXPECT_TRUE(mapping_at(&pages_.bytes()[kPageSize])
                    .contains(protection == PROT_READ ? " r--p " : " ---p "));
    ASSERT_EQ(mprotect(pages_.data(), kSpan, kReadAndWrite), 0);
    EXPECT_TRUE(holds(inner(pages_.bytes()), seed));
  }
}

TEST_P(Pinned, MunmapDetaches) {
  register_pages(pages_.bytes());
  ASSERT_EQ(munmap(pages_.data(), kSpan), 0);
  const Bytes successor = map_successor();
  expect_detached(connection_, region(), successor);

  const auto next = device_.register_memory(successor);
  expect_attached(connection_, Remote::of(*next), successor);
  expect_detached(connection_, region(), successor);
  mr_.reset();
  expect_attached(connection_, Remote::of(*next), successor);
}

TEST_P(Pinned, MunmapBySystemCallDetaches) {
  register_pages(pages_.bytes());
  ASSERT_EQ(syscall(SYS_munmap, pages_.data(), kSpan), 0);
  const Bytes successor = map_successor();
  expect_detached(connection_, region(), successor);
  mr_.reset();
  EXPECT_TRUE(holds(successor, 77));
}

TEST_P(Pinned, AnUnseenMunmapIsNoticedAtTheNextMmap) {
  register_pages(pages_.bytes());
  ASSERT_EQ(unseen_call(SYS_munmap, reinterpret_cast<u64>(pages_.data()), kSpan), 0);
  ASSERT_EQ(mmap(pages_.data(), kSpan, kReadAndWrite, kAnonymous | MAP_FIXED_NOREPLACE, -1, 0),
            pages_.data());
  expect_detached(connection_, region(), inner(pages_.bytes()));
}

TEST_P(Pinned, MremapGrowsTheMemoryInPlace) {
  constexpr u64 kHalf = kSpan / 2;
  register_pages(pages_.bytes().first(kHalf));
  ASSERT_EQ(munmap(pages_.data() + kHalf, kHalf), 0);
  ASSERT_EQ(mremap(pages_.data(), kHalf, kSpan, 0), pages_.data()) << strerror(errno);
  EXPECT_TRUE(is_zero(pages_.bytes().last(kHalf)));
  expect_attached(connection_, region(), inner(pages_.bytes().first(kHalf)));
}

TEST_P(Pinned, MmapOverOnePageDetachesOnlyThat) {
  register_pages(pages_.bytes());
  const Bytes page = pages_.bytes().subspan(4 * kPageSize, kPageSize);
  ASSERT_EQ(mmap(page.data(), kPageSize, kReadAndWrite, kAnonymous | MAP_FIXED, -1, 0),
            page.data());
  const Bytes bytes = inner(pages_.bytes());
  const u64 offset = page.data() - bytes.data();
  expect_detached(connection_, region() + offset, page);
  expect_attached(connection_, region(), bytes.first(offset));
  expect_attached(connection_, region() + (offset + kPageSize), bytes.subspan(offset + kPageSize));
}

TEST_P(Pinned, MadviseDetachesPrivateMemory) {
  register_pages(pages_.bytes());
  ASSERT_EQ(madvise(pages_.data(), kSpan, MADV_DONTNEED), 0);
  EXPECT_TRUE(is_zero(pages_.bytes()));
  expect_detached(connection_, region(), inner(pages_.bytes()));
}

TEST_P(Pinned, MadviseLeavesASharedMappingAttached) {
  ASSERT_EQ(
      mmap(pages_.data(), kSpan, kReadAndWrite, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
      pages_.data());
  register_pages(pages_.bytes());
  ASSERT_EQ(madvise(pages_.data(), kSpan, MADV_DONTNEED), 0);
  EXPECT_TRUE(holds(inner(pages_.bytes()), 1));
  expect_attached(connection_, region(), inner(pages_.bytes()));
}

TEST_P(Pinned, MremapAwayDetaches) {
  const Pages destination(kSpan);
  register_pages(pages_.bytes());
  ASSERT_EQ(mremap(pages_.data(), kSpan, kSpan, MREMAP_MAYMOVE | MREMAP_FIXED, destination.data()),
            destination.data())
      << strerror(errno);
  const Bytes successor = map_successor();
  EXPECT_TRUE(holds(inner(destination.bytes()), 1));
  expect_detached(connection_, region(), successor);
}

TEST_P(Pinned, ShmdtDetaches) {
  const int segment = shmget(IPC_PRIVATE, kSpan, 0600);
  ASSERT_GE(segment, 0);
  void* attached = shmat(segment, pages_.data(), SHM_REMAP);
  shmctl(segment, IPC_RMID, nullptr);
  ASSERT_EQ(attached, pages_.data());
  register_pages(pages_.bytes());
  ASSERT_EQ(shmdt(attached), 0);
  expect_detached(connection_, region(), map_successor());
}

TEST_P(Pinned, AFailedCallChangesNothing) {
  register_pages(pages_.bytes());
  u8* start = pages_.data();
  const auto expect_refused = [&](const char* call, bool failed, int cause) {
    const int error = errno;
    SCOPED_TRACE(call);
    EXPECT_TRUE(failed);
    EXPECT_EQ(error, cause);
    EXPECT_TRUE(holds(inner(pages_.bytes()), 1));
    expect_attached(connection_, region(), inner(pages_.bytes()));
    fill(inner(pages_.bytes()), 1);
  };
  expect_refused("unaligned munmap", munmap(start + 1, kSpan - 1) != 0, EINVAL);
  expect_refused("endless munmap", munmap(start, u64{1} << 62) != 0, EINVAL);
  expect_refused("mmap of no file",
                 mmap(start, kSpan, PROT_READ, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED,
                 EBADF);
  expect_refused(
      "mmap that may not replace",
      mmap(start, kSpan, PROT_READ, kAnonymous | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED, EEXIST);
  expect_refused("mremap with no room",
                 mremap(start + kPageSize, kPageSize, kSpan, 0) == MAP_FAILED, ENOMEM);
  expect_refused(
      "mremap onto itself",
      mremap(start, kSpan, kSpan, MREMAP_MAYMOVE | MREMAP_FIXED, start + kPageSize) == MAP_FAILED,
      EINVAL);
  expect_refused("unaligned madvise", madvise(start + 1, kSpan - 1, MADV_DONTNEED) != 0, EINVAL);
  expect_refused("unknown advice", madvise(start, kSpan, 9999) != 0, EINVAL);
  expect_refused("advice for files", madvise(start + kPageSize, kPageSize, MADV_REMOVE) != 0,
                 EINVAL);
  expect_refused("unaligned mprotect", mprotect(start + 1, kSpan - 1, PROT_NONE) != 0, EINVAL);
}

INSTANTIATE_TEST_SUITE_P(Pinning, Pinned,
                         testing::Combine(testing::ValuesIn(kAllOrigins),
                                          testing::ValuesIn(kAllThreads)),
                         CaseName());

}  // namespace
}  // namespace uhca::test
