// What the kernel says about this process. Nothing here calls malloc.
#pragma once

#include <optional>

#include "model/memory/program/range.h"

namespace uhca::model {

struct MappedArea {
  Range range;
  int protection = 0;
  bool shared = false;
  bool special = false;  // the main stack, the vDSO and the like
  bool cut = false;      // The mapping goes on beyond `range`.
  u64 inode = 0;         // zero for anonymous memory
  u64 offset = 0;        // in the file, of range.start

  bool is_anonymous() const { return inode == 0 && !shared && !special; }
};
using MappedAreas = OwnVector<MappedArea>;

// The mappings that overlap `range`, cut to it. Nothing if the kernel could not be asked, as
// without /proc or a free descriptor.
std::optional<MappedAreas> mapped_areas(Range range);

// Which pages of private anonymous memory hold anything. False if the kernel will not say.
bool find_touched_pages(Range range, std::span<bool> touched);

// Whether mlock holds the first page of the range.
bool is_locked(Range range);

// The addresses at which threads wait on futexes that are not private. The kernel knows such a
// futex by the memory behind it, and not by its address.
OwnVector<u64> shared_futex_waits();

bool single_threaded();  // false if it cannot tell
u64 most_mappings();     // vm.max_map_count

}  // namespace uhca::model
