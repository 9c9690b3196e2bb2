// Registration is invisible to the application, whatever kind of memory it is given.
#include <sys/mman.h>
#include <sys/wait.h>

#include <atomic>
#include <thread>

#include "tests/support/mappings.h"
#include "tests/support/peer.h"

namespace uhca::test {
namespace {

constexpr u64 kSpan = 16 * kPageSize;

struct Order {
  ibv_wr_opcode opcode;
  Remote remote;
  u64 size;
  u64 seed;
};

// Writes a pattern, reads and compares one, or adds to a word, and answers with the outcome.
void obey_orders(Channel& channel) {
  const Device device;
  const Pages pages(1 << 20);
  const auto mr = device.register_memory(pages.bytes());
  const auto cq = device.create_cq(4);
  const auto qp = device.create_qp(cq.get(), 4);
  channel.connect(device, qp.get());
  for (auto order = channel.receive<Order>(); order.size != 0; order = channel.receive<Order>()) {
    const Bytes bytes = pages.bytes().first(order.size);
    fill(bytes, order.seed + (order.opcode == IBV_WR_RDMA_WRITE ? 0 : 1));
    post(qp.get(), {order.opcode, part(*mr, 0, order.size), order.remote, 0, order.seed});
    const bool done = await(cq.get()).status == IBV_WC_SUCCESS;
    channel.send(done && (order.opcode != IBV_WR_RDMA_READ || holds(bytes, order.seed)));
  }
}

bool is_anonymous(const void* pointer) {
  return mapping_at(pointer).find(" rw-p 00000000 00:00 0") != std::string::npos;
}

class Registration : public testing::Test {
 protected:
  Registration() { peer_.connect(device_, qp_.get()); }
  void TearDown() override {
    peer_.send(Order{});
    EXPECT_TRUE(peer_.finish());
  }

  bool order(ibv_wr_opcode opcode, const ibv_mr& mr, u64 seed) {
    peer_.send(
        Order{opcode, Remote::of(mr), opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : mr.length, seed});
    return peer_.receive<bool>();
  }

  // The contents survive registration, the peer's write lands, and that survives deregistration.
  void expect_usable(Bytes bytes) {
    fill(bytes, 1);
    {
      const auto mr = device_.register_memory(bytes);
      EXPECT_TRUE(holds(bytes, 1));
      EXPECT_TRUE(order(IBV_WR_RDMA_READ, *mr, 1));
      EXPECT_TRUE(order(IBV_WR_RDMA_WRITE, *mr, 2));
      EXPECT_TRUE(holds(bytes, 2));
    }
    EXPECT_TRUE(holds(bytes, 2));
  }

  Peer peer_{obey_orders};
  Device device_;
  Owned<ibv_cq> cq_ = device_.create_cq(4);
  Owned<ibv_qp> qp_ = device_.create_qp(cq_.get(), 4);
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
  EXPECT_TRUE(order(IBV_WR_RDMA_READ, *mr, 3));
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
  EXPECT_TRUE(order(IBV_WR_RDMA_WRITE, *first, 1) && holds(low, 1));
  EXPECT_TRUE(order(IBV_WR_RDMA_WRITE, *whole, 2) && holds(pages_.bytes(), 2));
  first.reset();
  whole.reset();
  EXPECT_TRUE(holds(pages_.bytes(), 2));
  EXPECT_TRUE(is_anonymous(pages_.data() + kPageSize));
  EXPECT_TRUE(order(IBV_WR_RDMA_WRITE, *second, 3) && holds(high, 3));
}

TEST_F(Registration, AllowsAtomicsOnCopiedMemory) {
  u64 counter = 40;
  const auto mr = device_.register_memory(writable_bytes_of(counter));
  EXPECT_TRUE(order(IBV_WR_ATOMIC_FETCH_AND_ADD, *mr, 2));
  EXPECT_EQ(std::atomic_ref(counter).load(), 42);
}

TEST_F(Registration, GivesAForkedChildACopyOfItsOwn) {
  const auto mr = device_.register_memory(pages_.bytes());
  fill(pages_.bytes(), 1);
  std::array<int, 2> go{};
  ASSERT_EQ(pipe(go.data()), 0);
  const pid_t child = fork();
  if (child == 0) {
    char byte = 0;
    const bool unchanged = read(go[0], &byte, 1) == 1 && holds(pages_.bytes(), 1);
    fill(pages_.bytes(), 9);
    _exit(unchanged ? 0 : 1);
  }
  EXPECT_TRUE(order(IBV_WR_RDMA_WRITE, *mr, 2));
  EXPECT_EQ(write(go[1], "", 1), 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(holds(pages_.bytes(), 2));
  for (const int end : go) close(end);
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
  EXPECT_TRUE(order(IBV_WR_RDMA_WRITE, *mr, 1));
  ASSERT_EQ(munmap(pages_.data(), kSpan), 0);
  ASSERT_NE(mmap(pages_.data(), kSpan, kReadAndWrite,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
            MAP_FAILED);
  EXPECT_TRUE(order(IBV_WR_RDMA_WRITE, *mr, 2));
  EXPECT_TRUE(is_zero(pages_.bytes()));
  expect_usable(pages_.bytes());
}

// A thread counts in every page, directly and through the kernel, while pages move in and out.
void register_under_a_writer(Channel& /*channel*/) {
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

TEST(ThreadedRegistration, LosesNoStore) {
  Peer peer(register_under_a_writer);
  EXPECT_TRUE(peer.finish());
}

}  // namespace
}  // namespace uhca::test
