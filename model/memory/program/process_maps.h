// What the kernel says about this process. Nothing here calls malloc.
#pragma once

#include <optional>

#include "model/memory/program/range.h"

namespace uhca::model {

struct MappedArea {
  Range range;
  int protection = 0;
  bool shared = false;
  bool special = false;  // It is the main stack, the vDSO or the like.
  bool cut = false;      // The mapping goes on beyond `range`.
  u64 inode = 0;         // It is zero for anonymous memory.
  u64 offset = 0;        // `range` starts at this offset in the file.

  bool is_anonymous() const { return inode == 0 && !shared && !special; }
};
using MappedAreas = OwnVector<MappedArea>;

// Returns the mappings that overlap `range`, cut to it. It returns nothing if it cannot ask the
// kernel, as without /proc or a free descriptor.
std::optional<MappedAreas> mapped_areas(Range range);

// Marks the anonymous pages that hold anything. It returns false if the kernel will not say.
bool find_touched_pages(Range range, std::span<bool> touched);

// Says whether mlock holds the first page of the range.
bool is_locked(Range range);

// Returns the addresses at which threads wait on futexes that are not private. The kernel knows
// such a futex by the memory behind it, and not by its address.
OwnVector<u64> shared_futex_waits();

bool single_threaded();  // It returns false if it cannot tell.
u64 most_mappings();     // It reads vm.max_map_count.

}  // namespace uhca::model
