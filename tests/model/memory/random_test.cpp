// Seeded random programs mix RDMA with whatever else a program does to its memory, and compare
// every byte with a plain copy. UHCA_TEST_SEED is the first seed, and UHCA_TEST_SEEDS their number.
#include <malloc.h>

#include <random>

#include "tests/model/memory/reference.h"

namespace uhca::test {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr bool kHasGlibcMalloc = false;
#else
constexpr bool kHasGlibcMalloc = true;
#endif
constexpr u64 kMmapThreshold = 128 << 10;
constexpr u64 kTooLarge = (u64{1} << 47) - (1 << 20);
constexpr u64 kSteps = 400;

// A program's last operations. It lies in shared memory, so that it outlasts a crash.
struct Journal {
  std::array<std::array<char, 100>, 50> lines{};
  u64 count = 0;
  bool saw_sharing = false;

  void note(const char* what, Range range, const char* detail = "") {
    auto& line = lines[count++ % lines.size()];
    snprintf(line.data(), line.size(), range.size() == 0 ? "%s %s" : "%s %s %#lx..%#lx", what,
             detail, range.start, range.end);
  }

  std::string tail() const {
    std::string text;
    for (u64 index = count - std::min(count, lines.size()); index < count; ++index) {
      text += "\n  " + std::to_string(index) + ": " + lines[index % lines.size()].data();
    }
    return text;
  }
};

Range range_at(const void* pointer, u64 size) {
  return {reinterpret_cast<u64>(pointer), reinterpret_cast<u64>(pointer) + size};
}

// glibc marks a block that has its own mapping in the word before it.
bool has_own_mapping(Range block) { return (reinterpret_cast<u64*>(block.start)[-1] & 2) != 0; }

class RandomProgram : Reference {
 public:
  RandomProgram(u64 seed, Journal& journal)
      : random_(seed), journal_(journal), first_threaded_step_(seed % 2 * below(2 * kSteps)) {}

  void run() {
    using Self = RandomProgram;
    static constexpr std::array kOperations{&Self::allocate,      &Self::store_some,
                                            &Self::store_some,    &Self::register_some,
                                            &Self::register_some, &Self::register_some,
                                            &Self::deregister,    &Self::transfer,
                                            &Self::transfer,      &Self::transfer,
                                            &Self::transfer,      &Self::transfer,
                                            &Self::fork_or_reap,  &Self::start_or_stop_thread,
                                            &Self::release,       &Self::resize,
                                            &Self::map_over,      &Self::protect,
                                            &Self::advise,        &Self::fail_a_call};
    for (step_ = 0; step_ < kSteps; ++step_) {
      while (blocks.size() < 3) allocate();
      (this->*kOperations[below(kOperations.size())])();
      // Reading touches pages, so it is not done at every step.
      if (one_in(3)) compare_readable_memory();
    }
    while (!children_.empty()) reap();
    stop_threads({0, ~u64{0}});
    while (!regions.empty()) deregister();
    unprotect_everything();
    compare_readable_memory();
  }

 private:
  u64 below(u64 limit) { return random_() % limit; }
  bool one_in(u64 odds) { return below(odds) == 0; }
  u64 any_seed() { return below(60'000); }

  template <class T>
  T& any_of(std::list<T>& list) {
    return *std::next(list.begin(), below(list.size()));
  }

  Range any_part(Range whole, u64 unit = 1) {
    if (one_in(4)) return whole;
    const u64 start = whole.start + below(whole.size() / unit) * unit;
    const u64 most = (whole.end - start) / unit;
    return {start, start + (1 + below(one_in(3) ? std::min<u64>(most, 300) : most)) * unit};
  }

  // Picks pages of a block from mmap, and hands them to `operation`.
  void with_pages(const std::function<void(Block&, Range)>& operation) {
    Block& block = any_of(blocks);
    if (!block.from_malloc) operation(block, any_part(block.range, kPageSize));
  }

  u64 any_malloc_size() { return (one_in(2) ? kMmapThreshold : 16) + below(100'000); }

  void allocate() {
    if (blocks.size() >= 10) return release();
    const bool from_malloc = kHasGlibcMalloc && one_in(3);
    const u64 size = from_malloc ? any_malloc_size() : (1 + below(24)) * kPageSize;
    void* memory =
        from_malloc ? calloc(size, 1) : mmap(nullptr, size, kReadAndWrite, kAnonymous, -1, 0);
    require(memory != nullptr && memory != MAP_FAILED, "allocating");
    journal_.note(from_malloc ? "calloc" : "mmap", range_at(memory, size));
    blocks.push_back({range_at(memory, size), std::vector<u8>(size), from_malloc});
  }

  void store_some() {
    const Range range = any_part(any_of(blocks).range);
    if (!is_writable(range)) return;
    journal_.note("store", range);
    stop_threads(range);
    store(range, any_seed());
  }

  void register_some() {
    if (regions.size() >= 10) deregister();
    const Block& block = any_of(blocks);
    const Range range = any_part(block.range, block.from_malloc || one_in(2) ? 1 : kPageSize);
    journal_.note("ibv_reg_mr", range, is_writable(range) ? "" : "must fail");
    Owned<ibv_mr> mr(ibv_reg_mr(device_.pd(), range.pointer(), range.size(), kAllAccess),
                     ibv_dereg_mr);
    if (!is_writable(range)) return require(!mr && errno == EFAULT, "refusing protected pages");
    require(mr != nullptr, "ibv_reg_mr");
    regions.push_back({std::move(mr), range});
    if (!journal_.saw_sharing) journal_.saw_sharing = is_shared(range.pointer() + range.size() / 2);
  }

  void deregister() {
    if (regions.empty()) return;
    Region& region = any_of(regions);
    journal_.note("ibv_dereg_mr", region.range);
    require(ibv_dereg_mr(region.mr.release()) == 0, "ibv_dereg_mr");
    regions.remove_if([](const Region& each) { return !each.mr; });
  }

  void transfer() {
    if (regions.empty()) return;
    const Region& region = any_of(regions);
    if (region.stale) return;
    Range range = any_part(region.range);
    range.end = std::min(range.end, range.start + kSpan);
    const Remote remote{range.start, region.mr->rkey};
    const bool by_peer = one_in(2);
    const char* origin = by_peer ? "by the peer" : "by loopback";
    Connection& connection = by_peer ? peer_ : loopback_;
    std::vector<Range> attached = range.pieces();
    std::erase_if(attached,
                  [&](Range piece) { return region.detached.contains(piece.start / kPageSize); });

    if (one_in(3)) {
      journal_.note("READ", range, origin);
      const std::vector<u8> found = connection.read(remote, range.size());
      for (const Range piece : attached)
        compare(piece, &found[piece.start - range.start], "a READ");
      return;
    }
    // The poll itself stores a SEND that came in its CQE, so that needs ordinary memory.
    const bool ordinary = region.detached.empty() && is_writable(range);
    const bool sends = one_in(2) && (range.size() > 32 || ordinary);
    const std::vector<u8> bytes = pattern(range.size(), any_seed());
    journal_.note(sends ? "SEND" : "WRITE", range, origin);
    for (const Range piece : attached) {
      stop_threads(piece);
      std::memcpy(expected(piece).data(), &bytes[piece.start - range.start], piece.size());
    }
    if (!sends) return connection.write(remote, bytes);
    connection.send(part(*region.mr, range.start - region.range.start, range.size()), bytes);
  }

  void fork_or_reap() {
    if (children_.size() > below(3)) return reap();
    const Fork how = one_in(2) ? Fork::kFork : kAllForks[below(kAllForks.size())];
    journal_.note("fork", {}, testing::PrintToString(how).c_str());
    children_.emplace_back(
        [this] {
          unprotect_everything();
          compare_readable_memory();
          for (const Block& block : blocks) fill(block.range.bytes(), 60'001);
        },
        how);
  }

  void reap() {
    journal_.note("the oldest child checks and scribbles", {});
    if (const auto result = children_.front().finish(); !result) {
      throw std::runtime_error(result.message());
    }
    children_.pop_front();
  }

  void start_or_stop_thread() {
    const Range range = any_part(any_of(blocks).range);
    const bool starts = step_ >= first_threaded_step_ && count_threads() < 2 &&
                        range.size() >= 2 * sizeof(u64) && is_writable(range);
    if (!starts && count_threads() == 0) return;
    journal_.note(starts ? "start a thread in" : "stop the threads in", range);
    stop_threads(range);
    if (starts) start_thread(range);
  }

  void release() {
    const Block& block = any_of(blocks);
    const Range range = block.from_malloc ? block.range : any_part(block.range, kPageSize);
    journal_.note(block.from_malloc ? "free" : "munmap", range);
    stop_threads(range);
    if (block.from_malloc) {
      if (!has_own_mapping(range)) make_stale(range);
      free(range.pointer());
    } else {
      require(munmap(range.pointer(), range.size()) == 0, "munmap");
    }
    forget_mapping(range);
  }

  void resize() {
    Block& block = any_of(blocks);
    const Range old = block.range;
    if (!is_writable(old)) return;
    const u64 size = block.from_malloc ? any_malloc_size() : (1 + below(24)) * kPageSize;
    journal_.note(block.from_malloc ? "realloc" : "mremap", old);
    stop_threads(old);
    const bool in_heap = block.from_malloc && !has_own_mapping(old);
    void* memory = block.from_malloc ? realloc(old.pointer(), size)
                                     : mremap(old.pointer(), old.size(), size, MREMAP_MAYMOVE);
    if (memory == MAP_FAILED && errno == EFAULT && block.spliced) return;
    require(memory != nullptr && memory != MAP_FAILED, "resizing");
    block.range = range_at(memory, size);
    block.expected.resize(size);
    journal_.note("  gives", block.range);

    const bool moved = block.range.start != old.start;
    if (in_heap || (block.from_malloc && !moved)) make_stale(old);
    if (moved || size < old.size()) detach({moved ? old.start : block.range.end, old.end});
    if (block.from_malloc && size > old.size()) {
      store({block.range.start + old.size(), block.range.end}, any_seed());
    }
  }

  void discard(Range pages) {
    detach(pages);
    std::memset(expected(pages).data(), 0, pages.size());
  }

  void map_over() {
    with_pages([&](Block& block, Range pages) {
      journal_.note("mmap over", pages);
      stop_threads(pages);
      require(mmap(pages.pointer(), pages.size(), kReadAndWrite, kAnonymous | MAP_FIXED, -1, 0) ==
                  pages.pointer(),
              "mmap");
      block.spliced = true;
      set_protection(pages, kReadAndWrite);
      discard(pages);
    });
  }

  void protect() {
    with_pages([&](Block& block, Range pages) {
      const int protection =
          std::array{PROT_NONE, PROT_READ, kReadAndWrite}[std::min(below(5), 2UL)];
      if (protection == kReadAndWrite) pages = block.range;
      journal_.note("mprotect", pages,
                    std::array{"none", "read", "", "read and write"}[protection]);
      if (protection != kReadAndWrite) stop_threads(pages);
      require(mprotect(pages.pointer(), pages.size(), protection) == 0, "mprotect");
      block.spliced = true;
      set_protection(pages, protection);
    });
  }

  void advise() {
    with_pages([&](Block&, Range pages) {
      const u64 choice = below(is_writable(pages) ? 3 : 2);
      const int advice = std::array{MADV_WILLNEED, MADV_DONTNEED, MADV_FREE}[choice];
      journal_.note("madvise", pages, std::array{"WILLNEED", "DONTNEED", "FREE"}[choice]);
      if (advice != MADV_WILLNEED) stop_threads(pages);
      require(madvise(pages.pointer(), pages.size(), advice) == 0, "madvise");
      if (advice == MADV_DONTNEED) discard(pages);
      if (advice == MADV_FREE) {
        // Linux may drop the pages or keep them, until the program stores to them again.
        make_stale(pages);
        store(pages, any_seed());
      }
    });
  }

  void fail_a_call() {
    with_pages([&](Block&, Range pages) {
      u8* start = pages.pointer();
      const u64 size = pages.size();
      const u64 choice = below(6);
      journal_.note(
          "fail", pages,
          std::array{"munmap", "mmap", "mremap", "madvise", "mprotect", "growth"}[choice]);
      const std::array<std::function<bool()>, 6> calls{
          [&] { return munmap(start + 1, size) != 0; },
          [&] {
            return mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED;
          },
          [&] {
            return mremap(start, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED;
          },
          [&] { return madvise(start + 1, size, MADV_DONTNEED) != 0; },
          [&] { return mprotect(start + 1, size, PROT_NONE) != 0; },
          [&] { return mremap(start, size, kTooLarge, MREMAP_MAYMOVE) == MAP_FAILED; }};
      require(calls[choice](), "refusing a bad call");
      // For growth, the error depends on the kernel and on how many mappings the pages are in.
      require(choice == 5 || errno == (choice == 1 ? EBADF : EINVAL), "giving the right errno");
    });
  }

  std::mt19937_64 random_;
  Journal& journal_;
  u64 first_threaded_step_;  // An even seed has threads from the start, and an odd one late or
                             // never.
  u64 step_ = 0;
  Device device_;
  Connection peer_{device_, Origin::kPeer};
  Connection loopback_{device_, Origin::kLoopback};
  std::list<Child> children_;
};

TEST(RandomPrograms, KeepEveryByte) {
  void* shared = mmap(nullptr, sizeof(Journal), kReadAndWrite, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(shared, MAP_FAILED);
  const u64 first = setting("UHCA_TEST_SEED", 1);
  const u64 count = setting("UHCA_TEST_SEEDS", 40);
  u64 sharing_seeds = 0;
  for (u64 seed = first; seed < first + count; ++seed) {
    Journal& journal = *new (shared) Journal;
    // Each program is a process of its own, and so starts with one thread.
    Child program([&] {
      alarm(2 * kPatience.count());
      mallopt(M_MMAP_THRESHOLD, kMmapThreshold);
      RandomProgram random_program(seed, journal);
      EXPECT_NO_THROW(random_program.run());
      end_child();
    });
    ASSERT_TRUE(program.finish()) << "UHCA_TEST_SEED=" << seed
                                  << " failed after:" << journal.tail();
    sharing_seeds += journal.saw_sharing ? 1 : 0;
  }
  // A seed or two, run again to study a fault, may all have threads from the start.
  EXPECT_GE(sharing_seeds, count / 4) << "too few programs had pages shared";
}

}  // namespace
}  // namespace uhca::test
