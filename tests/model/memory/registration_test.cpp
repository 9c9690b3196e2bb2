// Registration is invisible to the application, whatever kind of memory it is given.
#include "tests/model/memory/connection.h"

namespace uhca::test {
namespace {

bool is_anonymous(const void* pointer) {
  return mapping_at(pointer).find(" rw-p 00000000 00:00 0") != std::string::npos;
}

class Registration : public testing::Test {
 protected:
  void peer_writes(const ibv_mr& mr, u64 seed) {
    connection_.write(Remote::of(mr), pattern(mr.length, seed));
  }
  bool peer_reads(const ibv_mr& mr, u64 seed) {
    return holds(connection_.read(Remote::of(mr), mr.length), seed);
  }

  // The contents survive registration, the peer's write lands, and that survives deregistration.
  void expect_usable(Bytes bytes) {
    fill(bytes, 1);
    {
      const auto mr = device_.register_memory(bytes);
      EXPECT_TRUE(holds(bytes, 1));
      EXPECT_TRUE(peer_reads(*mr, 1));
      peer_writes(*mr, 2);
      EXPECT_TRUE(holds(bytes, 2));
    }
    EXPECT_TRUE(holds(bytes, 2));
  }

  Device device_;
  Connection connection_{device_, Origin::kPeer, 1 << 20};
  Pages pages_{kSpan};
};

TEST_F(Registration, SharesWholePagesAndMakesThemOrdinaryAgain) {
  {
    const auto mr = device_.register_memory(pages_.bytes().subspan(100, kSpan - 200));
    EXPECT_FALSE(is_shared(pages_.data()));
    EXPECT_TRUE(is_shared(pages_.data() + kPageSize));
    EXPECT_FALSE(is_shared(pages_.data() + kSpan - 1));
  }
  EXPECT_TRUE(is_anonymous(pages_.data() + kPageSize));
  expect_usable(pages_.bytes());
}

TEST_F(Registration, TakesTheHeapTheStackAndStaticData) {
  std::vector<u8> small(100);
  std::vector<u8> large(1 << 19);
  std::array<u8, kSpan> stack{};
  static std::array<u8, kSpan> zeroed;
  static std::array<u8, kSpan> initialised{1};
  for (const Bytes bytes :
       {Bytes(small), Bytes(large), Bytes(stack), Bytes(zeroed), Bytes(initialised)}) {
    expect_usable(bytes);
  }
  std::thread([&] {
    std::array<u8, kSpan> thread_stack{};
    expect_usable(thread_stack);
  }).join();
}

TEST_F(Registration, LeavesFileMappingsTheirBacking) {
  const Fd file(memfd_create("backing", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(file.get(), kSpan), 0);
  std::vector<u8> stored(kSpan);
  for (const int sharing : {MAP_PRIVATE, MAP_SHARED}) {
    ASSERT_NE(mmap(pages_.data(), kSpan, kReadAndWrite, sharing | MAP_FIXED, file.get(), 0),
              MAP_FAILED);
    expect_usable(pages_.bytes());
    ASSERT_EQ(pread(file.get(), stored.data(), kSpan, 0), kSpan);
    EXPECT_TRUE(sharing == MAP_SHARED ? holds(stored, 2) : is_zero(stored));
  }
}

TEST_F(Registration, TakesReadOnlyMemoryForReadingAlone) {
  fill(pages_.bytes(), 3);
  ASSERT_EQ(mprotect(pages_.data(), kSpan, PROT_READ), 0);
  EXPECT_EQ(ibv_reg_mr(device_.pd(), pages_.data(), kSpan, kAllAccess), nullptr);
  EXPECT_EQ(errno, EFAULT);
  const auto mr = device_.register_memory(pages_.bytes(), IBV_ACCESS_REMOTE_READ);
  EXPECT_TRUE(peer_reads(*mr, 3));
  EXPECT_NE(mapping_at(pages_.data()).find(" r--p "), std::string::npos);
}

TEST_F(Registration, RefusesARangeWithAHoleAndChangesNothing) {
  fill(pages_.bytes(), 4);
  ASSERT_EQ(munmap(pages_.data() + 4 * kPageSize, kPageSize), 0);
  EXPECT_EQ(ibv_reg_mr(device_.pd(), pages_.data(), kSpan, kAllAccess), nullptr);
  EXPECT_EQ(errno, EFAULT);
  EXPECT_TRUE(is_anonymous(pages_.data()));
  EXPECT_TRUE(holds(pages_.bytes().first(4 * kPageSize), 4));
}

TEST_F(Registration, KeepsOverlappingRegionsCoherent) {
  const Bytes low = pages_.bytes().subspan(10, 9 * kPageSize);
  const Bytes high = pages_.bytes().subspan(5 * kPageSize + 7, 10 * kPageSize);
  auto first = device_.register_memory(low);
  auto whole = device_.register_memory(pages_.bytes());
  const auto second = device_.register_memory(high);
  peer_writes(*first, 1);
  EXPECT_TRUE(holds(low, 1));
  peer_writes(*whole, 2);
  EXPECT_TRUE(holds(pages_.bytes(), 2));
  first.reset();
  whole.reset();
  EXPECT_TRUE(holds(pages_.bytes(), 2));
  EXPECT_TRUE(is_anonymous(pages_.data() + kPageSize));
  peer_writes(*second, 3);
  EXPECT_TRUE(holds(high, 3));
}

TEST_F(Registration, AllowsAtomicsOnCopiedMemory) {
  u64 counter = 40;
  const auto mr = device_.register_memory(writable_bytes_of(counter));
  EXPECT_EQ(connection_.fetch_and_add(Remote::of(*mr), 2), 40);
  EXPECT_EQ(std::atomic_ref(counter).load(), 42);
}

TEST_F(Registration, GivesAForkedChildACopyOfItsOwn) {
  const auto mr = device_.register_memory(pages_.bytes());
  fill(pages_.bytes(), 1);
  Child child([&] {
    EXPECT_TRUE(holds(pages_.bytes(), 1));
    fill(pages_.bytes(), 9);
  });
  peer_writes(*mr, 2);
  EXPECT_TRUE(child.finish());
  EXPECT_TRUE(holds(pages_.bytes(), 2));
}

TEST_F(Registration, KeepsMadviseMeaningful) {
  const auto mr = device_.register_memory(pages_.bytes());
  fill(pages_.bytes(), 1);
  ASSERT_EQ(madvise(pages_.data() + kPageSize, kPageSize, MADV_DONTNEED), 0);
  EXPECT_TRUE(holds(pages_.bytes().first(kPageSize), 1));
  EXPECT_TRUE(is_zero(pages_.bytes().subspan(kPageSize, kPageSize)));
  EXPECT_EQ(madvise(pages_.data(), kSpan, MADV_FREE), 0);
}

TEST_F(Registration, LetsMremapGrowTheMemory) {
  const Pages neighbour(kSpan);
  void* memory = mmap(nullptr, kSpan, kReadAndWrite, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const auto mr = device_.register_memory({static_cast<u8*>(memory), kSpan});
  const auto next = device_.register_memory(neighbour.bytes());
  fill({static_cast<u8*>(memory), kSpan}, 1);
  fill(neighbour.bytes(), 2);
  auto* grown = static_cast<u8*>(mremap(memory, kSpan, 2 * kSpan, MREMAP_MAYMOVE));
  ASSERT_NE(grown, MAP_FAILED);
  EXPECT_TRUE(holds({grown, kSpan}, 1));
  EXPECT_TRUE(is_zero({grown + kSpan, kSpan}));
  munmap(grown, 2 * kSpan);
}

TEST_F(Registration, KeepsDmaFromWhatReplacesUnmappedMemory) {
  const auto mr = device_.register_memory(pages_.bytes().subspan(8, kSpan - 16));
  peer_writes(*mr, 1);
  ASSERT_EQ(munmap(pages_.data(), kSpan), 0);
  ASSERT_NE(mmap(pages_.data(), kSpan, kReadAndWrite,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
            MAP_FAILED);
  peer_writes(*mr, 2);
  EXPECT_TRUE(is_zero(pages_.bytes()));
  expect_usable(pages_.bytes());
}

// A thread counts in every page, directly and through the kernel, while pages move in and out.
TEST(ThreadedRegistration, LosesNoStore) {
  const Device device;
  const Pages pages(kSpan);
  auto early = device.register_memory(pages.bytes());
  const Fd zeros(memfd_create("source", MFD_CLOEXEC));
  require(ftruncate(zeros.get(), 8) == 0, "ftruncate");

  std::atomic<bool> done = false;
  std::atomic<u64> rounds = 0;
  bool kernel_wrote = true;
  std::thread writer([&] {
    for (; !done; ++rounds) {
      for (u64 page = 0; page < kSpan; page += kPageSize) {
        auto& counter = *reinterpret_cast<volatile u64*>(pages.data() + page);
        counter = counter + 1;
      }
      kernel_wrote &= pread(zeros.get(), pages.data() + 64, 8, 0) == 8;
    }
  });
  while (rounds == 0) std::this_thread::yield();
  early.reset();
  for (int round = 0; round < 100; ++round) device.register_memory(pages.bytes());
  done = true;
  writer.join();

  EXPECT_TRUE(kernel_wrote);
  for (u64 page = 0; page < kSpan; page += kPageSize) {
    EXPECT_EQ(*reinterpret_cast<u64*>(pages.data() + page), rounds);
  }
  EXPECT_FALSE(is_shared(pages.data()));
  EXPECT_EQ(madvise(pages.data(), kPageSize, MADV_FREE), 0);
  EXPECT_EQ(madvise(pages.data(), kSpan, MADV_DONTNEED), 0);
  EXPECT_TRUE(is_zero(pages.bytes()));
}

}  // namespace
}  // namespace uhca::test
