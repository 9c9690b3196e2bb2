// A program's memory beside a plain copy of what it should hold, for the random programs.
#pragma once

#include <list>
#include <map>
#include <set>

#include "tests/model/memory/connection.h"

namespace uhca::test {

struct Range {
  u64 start = 0;
  u64 end = 0;

  u64 size() const { return end - start; }
  u8* pointer() const { return reinterpret_cast<u8*>(start); }
  Bytes bytes() const { return {pointer(), size()}; }
  bool contains(u64 address) const { return start <= address && address < end; }
  bool overlaps(Range other) const { return start < other.end && other.start < end; }

  // Returns the part of the range that lies in each page.
  std::vector<Range> pieces() const;
};

// What one call of mmap or malloc gave the program, or what is left of that.
struct Block {
  Range range;
  std::vector<u8> expected;
  bool from_malloc = false;
  bool spliced = false;  // Linux may count it as several mappings, which mremap can refuse.
};

struct Region {
  Owned<ibv_mr> mr;
  Range range;
  std::set<u64> detached;  // the numbers of the pages that have left the program since
  bool stale = false;      // DMA might or might not reach the program's memory, so none is done.
};

class Reference {
 public:
  std::list<Block> blocks;
  std::list<Region> regions;

  Block& block_at(u64 address);
  Bytes expected(Range range);  // The range lies in one block.

  // The program's own stores, which go to the memory and to the copy.
  void store(Range range, u64 seed);

  void set_protection(Range pages, int protection);
  bool is_writable(Range range) const;

  // These record what becomes of the regions over a range, and of its protection.
  void detach(Range range);
  void make_stale(Range range);
  void forget_mapping(Range pages);  // takes the pages out of their block

  void start_thread(Range range);
  void stop_threads(Range range);  // those that store to the range
  size_t count_threads() const { return threads_.size(); }

  // These throw at the first wrong byte. They pass over the words of running threads.
  void compare(Range piece, const u8* found, const char* what);
  void compare_readable_memory();

  void unprotect_everything();

 private:
  std::map<u64, int> protections_;  // by page number, for pages that are not writable
  std::list<CountingThread> threads_;
};

}  // namespace uhca::test
