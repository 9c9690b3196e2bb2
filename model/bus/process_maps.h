// What the kernel says about this process's memory.
#pragma once

#include <vector>

#include "model/bus/range.h"

namespace uhca::model {

struct MappedArea {
  Range range;
  int protection = 0;
  bool shared = false;
  bool special = false;  // the main stack, the vDSO and the like
  u64 inode = 0;         // zero for anonymous memory
  u64 offset = 0;        // in the file, of range.start
};

// The mappings that overlap `range`, cut to it. Empty if /proc is not mounted.
std::vector<MappedArea> mapped_areas(Range range);

// Which pages of private anonymous memory hold anything. All of them if the kernel will not say.
void find_touched_pages(Range range, std::span<bool> touched);

bool single_threaded();
u64 most_mappings();  // vm.max_map_count

}  // namespace uhca::model
