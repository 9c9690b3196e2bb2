#pragma once

#include <algorithm>

#include "model/memory/program/own_heap.h"

namespace uhca::model {

// Virtual addresses of this process.
struct Range {
  u64 start = 0;
  u64 end = 0;

  static Range of(ConstBytes bytes) {
    const auto first = reinterpret_cast<u64>(bytes.data());
    return {first, first + bytes.size()};
  }
  static Range pages_of(const void* address, u64 length) {
    const auto first = reinterpret_cast<u64>(address);
    return {align_down(first, kPageSize), align_up(first + length, kPageSize)};
  }

  bool empty() const { return start >= end; }
  u64 size() const { return empty() ? 0 : end - start; }
  u64 pages() const { return size() / kPageSize; }
  u8* pointer() const { return reinterpret_cast<u8*>(start); }
  bool contains(u64 address) const { return address >= start && address < end; }
  bool overlaps(Range other) const { return !(*this & other).empty(); }
  Range operator&(Range other) const {
    return {std::max(start, other.start), std::min(end, other.end)};
  }
};

inline constexpr Range kAllAddresses{0, u64{1} << 56};

// Calls `visit` for consecutive parts of the range, of at most `most` bytes each.
template <class Visitor>
void for_each_piece(Range range, u64 most, Visitor visit) {
  for (u64 start = range.start; start < range.end; start += most)
    visit(range & Range{start, start + most});
}

// This maps every address to a number, which is zero at first.
class RangeMap {
 public:
  // Replaces each value in the range with `change(value)`.
  template <class Change>
  void update(Range range, Change change) {
    if (range.empty()) return;
    auto step = step_at(range.start);
    const auto last = step_at(range.end);
    while (step != last) {
      step->second = change(step->second);
      merge(step++);
    }
    merge(last);
  }

  // Returns, in order, the parts of the range whose values `wanted` accepts.
  template <class Wanted>
  OwnVector<Range> select(Range range, Wanted wanted) const {
    OwnVector<Range> parts;
    for (auto step = std::prev(steps_.upper_bound(range.start));
         step != steps_.end() && step->first < range.end; ++step) {
      if (!wanted(step->second)) continue;
      const auto next = std::next(step);
      const Range part = Range{step->first, next == steps_.end() ? range.end : next->first} & range;
      if (!parts.empty() && parts.back().end == part.start) {
        parts.back().end = part.end;
      } else if (!part.empty()) {
        parts.push_back(part);
      }
    }
    return parts;
  }

  u32 at(u64 address) const { return std::prev(steps_.upper_bound(address))->second; }

  // Says whether any value in the range is not zero.
  bool touches(Range range) const {
    const auto next = steps_.upper_bound(range.start);
    return std::prev(next)->second != 0 || (next != steps_.end() && next->first < range.end);
  }

 private:
  using Steps = OwnMap<u64, u32>;

  Steps::iterator step_at(u64 address) {
    const auto next = steps_.upper_bound(address);
    return steps_.try_emplace(next, address, std::prev(next)->second);
  }

  void merge(Steps::iterator step) {
    if (step != steps_.begin() && std::prev(step)->second == step->second) steps_.erase(step);
  }

  Steps steps_{{0, 0}};  // Each value holds from its address up to the next.
};

}  // namespace uhca::model
