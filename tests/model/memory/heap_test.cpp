// Registration caches keep regions over memory that the program has freed. These cases depend on
// how glibc's malloc behaves.
#include <malloc.h>

#include "tests/model/memory/connection.h"

namespace uhca::test {
namespace {

constexpr u64 kLargeBlock = 4 << 20;

u64 number_of(const void* pointer) { return reinterpret_cast<u64>(pointer); }
u8* allocate(u64 size) { return static_cast<u8*>(malloc(size)); }

class Freed : public testing::TestWithParam<std::tuple<Origin, Threads>> {
 protected:
  Freed() {
    // Setting the threshold stops malloc from raising it, so each large block has its own mapping.
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    reach(Threads::kBeforeRegistering, std::get<Threads>(GetParam()));
  }

  void register_span(u8* start) {
    mr_ = device_.register_memory({start, kSpan});
    reach(Threads::kAfterRegistering, std::get<Threads>(GetParam()));
    connection_.write(Remote::of(*mr_), pattern(kSpan, 1));
  }

  // The caller has made sure that the region's address is the program's memory again.
  void expect_spared() {
    const Bytes successor(static_cast<u8*>(mr_->addr), kSpan);
    expect_detached(connection_, Remote::of(*mr_), successor);
    fill(successor, 3);
    mr_.reset();
    EXPECT_TRUE(holds(successor, 3));
  }

  void expect_next_mapping_spared() {
    map_unseen(number_of(mr_->addr), kSpan);
    expect_spared();
  }

  // Registers the middle of a block at the top of the main heap. A hole below the block takes
  // whatever is allocated meanwhile.
  u8* register_top_of_heap() {
    mallopt(M_MMAP_MAX, 0);
    u8* hole = allocate(kLargeBlock);
    u8* block = allocate(kLargeBlock);
    free(hole);
    register_span(block + kLargeBlock / 2 + 8);
    return block;
  }

  void expect_regrown_heap_spared() {
    const u64 address = number_of(mr_->addr);
    ASSERT_LE(number_of(sbrk(0)), address) << "the heap was not trimmed";
    const std::vector<u8> next(4 * kLargeBlock);
    ASSERT_LE(number_of(next.data()), address);
    expect_spared();
  }

  Device device_;
  Connection connection_{device_, std::get<Origin>(GetParam())};
  Owned<ibv_mr> mr_{nullptr, ibv_dereg_mr};
};

TEST_P(Freed, FreeSparesTheNextAllocation) {
  constexpr u64 kSize = 64 << 20;
  u8* block = allocate(kSize);
  register_span(block);
  free(block);
  void* next = calloc(kSize, 1);
  ASSERT_EQ(next, mr_->addr);
  EXPECT_TRUE(is_zero({static_cast<u8*>(next), kSpan}));
  expect_spared();
  free(next);
}

TEST_P(Freed, DeleteSparesTheNextMapping) {
  auto block = std::make_unique_for_overwrite<u8[]>(kLargeBlock);
  register_span(block.get());
  block.reset();
  expect_next_mapping_spared();
}

TEST_P(Freed, AReallocThatMovesKeepsTheBytesAndSparesTheNextMapping) {
  u8* block = allocate(kLargeBlock);
  // The block cannot grow in place, because either this page or another mapping is in its way.
  (void)mmap(block + malloc_usable_size(block), kPageSize, PROT_NONE,
             kAnonymous | MAP_FIXED_NOREPLACE, -1, 0);
  register_span(block);
  auto* moved = static_cast<u8*>(realloc(block, 4 * kLargeBlock));
  ASSERT_NE(moved, nullptr);
  EXPECT_TRUE(holds({moved, kSpan}, 1));
  expect_next_mapping_spared();
  free(moved);
}

TEST_P(Freed, AReallocThatShrinksSparesTheNextMapping) {
  u8* block = allocate(kLargeBlock);
  fill({block, kSpan}, 2);
  register_span(block + kLargeBlock / 2);
  auto* shrunk = static_cast<u8*>(realloc(block, kLargeBlock / 4));
  expect_next_mapping_spared();
  EXPECT_TRUE(holds({shrunk, kSpan}, 2));
  free(shrunk);
}

// Another thread allocates from an arena of its own, whose heaps have at most 64 MiB each.
std::vector<std::vector<u8>> allocate_in_a_thread(u64 count) {
  std::vector<std::vector<u8>> blocks;
  blocks.reserve(count);
  std::thread([&] { blocks.resize(count, std::vector<u8>(2 * kSpan)); }).join();
  return blocks;
}

TEST_P(Freed, AThreadsEmptiedHeapSparesTheNextMapping) {
  auto blocks = allocate_in_a_thread(900);
  register_span(blocks[850].data());
  while (!blocks.empty()) blocks.pop_back();
  expect_next_mapping_spared();
}

TEST_P(Freed, TrimmingByFreeSparesTheRegrownHeap) {
  free(register_top_of_heap());
  expect_regrown_heap_spared();
}

TEST_P(Freed, MallocTrimSparesTheRegrownHeap) {
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  free(register_top_of_heap());
  ASSERT_EQ(malloc_trim(0), 1);
  expect_regrown_heap_spared();
}

TEST_P(Freed, SbrkSparesTheRegrownHeap) {
  // With room to spare and no trimming, malloc leaves the break to this test.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  free(allocate(kLargeBlock));
  constexpr intptr_t kGrowth = 2 * kSpan;
  auto* start = static_cast<u8*>(sbrk(kGrowth));
  register_span(start + kPageSize + 8);
  ASSERT_EQ(sbrk(-kGrowth), start + kGrowth);
  ASSERT_EQ(sbrk(kGrowth), start);
  expect_spared();
}

INSTANTIATE_TEST_SUITE_P(Heap, Freed,
                         testing::Combine(testing::ValuesIn(kAllOrigins),
                                          testing::ValuesIn(kAllThreads)),
                         CaseName());

// Allocates, fills, checks and frees blocks, and returns whether each kept its bytes.
bool churn_heap(u64 seed) {
  std::array<std::vector<u8>, 16> blocks;
  bool intact = true;
  for (u64 step = 0; step < 64; ++step) {
    std::vector<u8>& block = blocks[step * 7 % blocks.size()];
    intact &= holds(block, seed);
    block = pattern(1 + (seed + step) * 2654435761 % 20'000, seed);
  }
  return intact;
}

// Fills `depth` frames of the stack, calls `innermost`, and returns whether they kept their bytes.
bool descend(int depth, u64 seed, const std::function<void(Bytes)>& innermost) {
  std::array<u8, kSpan> frame;
  fill(frame, seed);
  if (depth == 1) innermost(frame);
  return (depth == 1 || descend(depth - 1, seed, innermost)) && holds(frame, seed);
}

class StaleRegions : public testing::TestWithParam<Threads> {};

TEST_P(StaleRegions, LetAChildUseTheHeapAndTheStack) {
  // All threads then allocate from the main heap, where the regions are.
  mallopt(M_ARENA_MAX, 1);
  const Device device;
  reach(Threads::kBeforeRegistering, GetParam());
  std::vector<Owned<ibv_mr>> cache;
  const auto remember = [&](Bytes bytes) { cache.push_back(device.register_memory(bytes)); };
  std::vector<std::vector<u8>> blocks(16, std::vector<u8>(kSpan));
  for (std::vector<u8>& block : blocks) remember(block);
  std::vector<u8> live = pattern(kSpan, 1);
  remember(live);
  blocks.clear();
  for (int depth = 1; depth <= 4; ++depth) EXPECT_TRUE(descend(depth, 2, remember));

  std::vector<std::jthread> threads;
  for (u64 seed = 10; seed < 12 && GetParam() != Threads::kNever; ++seed) {
    threads.emplace_back([seed](const std::stop_token& token) {
      while (!token.stop_requested()) ASSERT_TRUE(churn_heap(seed));
    });
  }
  const auto use_everything = [&] {
    EXPECT_TRUE(holds(live, 1));
    fill(live, 3);
    EXPECT_TRUE(churn_heap(4));
    EXPECT_TRUE(descend(4, 5, [](Bytes) {}));
  };
  for (int round = 0; round < 12; ++round) {
    // The fork itself runs in each of the dead frames in turn.
    ASSERT_TRUE(descend(1 + round % 4, 6, [&](Bytes) {
      Child child(use_everything);
      EXPECT_TRUE(churn_heap(7));
      EXPECT_TRUE(child.finish());
    }));
    ASSERT_TRUE(holds(live, 1));
    cache.erase(cache.begin());
  }
}

INSTANTIATE_TEST_SUITE_P(Heap, StaleRegions, testing::ValuesIn(kAllThreads), CaseName());

}  // namespace
}  // namespace uhca::test
