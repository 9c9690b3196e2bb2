#pragma once

#include <map>
#include <optional>
#include <set>

#include "base/types.h"

namespace uhca {

// Hands out ranges of an address space, best fit, in logarithmic time. Not thread-safe.
template <template <class> class Heap>
class BasicRangeAllocator {
 public:
  // The start is congruent to `phase` modulo `alignment`, a power of two.
  std::optional<u64> allocate(u64 size, u64 alignment = 1, u64 phase = 0) {
    const auto start_in = [&](u64 hole) { return hole + ((phase - hole) & (alignment - 1)); };
    // The tightest hole may be misaligned; one that is an alignment larger always serves.
    auto hole = by_size_.lower_bound({size, 0});
    if (hole != by_size_.end() && start_in(hole->second) + size > hole->second + hole->first) {
      hole = by_size_.lower_bound({size + alignment - 1, 0});
    }
    if (hole == by_size_.end()) return std::nullopt;

    const auto [hole_size, hole_start] = *hole;
    const u64 start = start_in(hole_start);
    remove(by_start_.find(hole_start));
    add(hole_start, start - hole_start);
    add(start + size, hole_start + hole_size - (start + size));
    return start;
  }

  // Also gives the allocator its space in the first place.
  void release(u64 start, u64 size) {
    if (const auto next = by_start_.find(start + size); next != by_start_.end()) {
      size += next->second;
      remove(next);
    }
    if (auto previous = by_start_.lower_bound(start); previous != by_start_.begin()) {
      if (--previous; previous->first + previous->second == start) {
        start = previous->first;
        size += previous->second;
        remove(previous);
      }
    }
    add(start, size);
  }

 private:
  using BySize = std::pair<u64, u64>;
  using ByStart = std::map<u64, u64, std::less<>, Heap<std::pair<const u64, u64>>>;

  void add(u64 start, u64 size) {
    if (size == 0) return;
    by_start_.emplace(start, size);
    by_size_.emplace(size, start);
  }

  void remove(typename ByStart::iterator hole) {
    by_size_.erase({hole->second, hole->first});
    by_start_.erase(hole);
  }

  ByStart by_start_;
  std::set<BySize, std::less<BySize>, Heap<BySize>> by_size_;
};

using RangeAllocator = BasicRangeAllocator<std::allocator>;

}  // namespace uhca
