#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "base/types.h"

namespace uhca::model {

// Virtual addresses of this process.
struct Range {
  u64 start = 0;
  u64 end = 0;

  static Range pages_of(const void* address, u64 length) {
    const auto first = reinterpret_cast<u64>(address);
    return {align_down(first, kPageSize), align_up(first + length, kPageSize)};
  }

  bool empty() const { return start >= end; }
  u64 size() const { return empty() ? 0 : end - start; }
  u8* pointer() const { return reinterpret_cast<u8*>(start); }
  Range operator&(Range other) const {
    return {std::max(start, other.start), std::min(end, other.end)};
  }
};

// The parts of `whole` outside `parts`, which are sorted and lie within it.
inline std::vector<Range> complement(Range whole, const std::vector<Range>& parts) {
  std::vector<Range> rest;
  for (const Range part : parts) {
    if (whole.start < part.start) rest.push_back({whole.start, part.start});
    whole.start = part.end;
  }
  if (!whole.empty()) rest.push_back(whole);
  return rest;
}

// How many registrations cover each address.
class Coverage {
 public:
  void add(Range range, int change) {
    const auto first = step_at(range.start);
    const auto last = step_at(range.end);
    for (auto step = first; step != last; ++step) step->second += change;
    merge(last);
    merge(first);
  }

  std::vector<Range> uncovered(Range range) const {
    std::vector<Range> parts;
    for (auto step = std::prev(steps_.upper_bound(range.start));
         step != steps_.end() && step->first < range.end; ++step) {
      const auto next = std::next(step);
      const Range span{step->first, next == steps_.end() ? range.end : next->first};
      if (step->second == 0) parts.push_back(span & range);
    }
    return parts;
  }

  bool touches(Range range) const {
    const auto next = steps_.upper_bound(range.start);
    return std::prev(next)->second != 0 || (next != steps_.end() && next->first < range.end);
  }

 private:
  using Steps = std::map<u64, int>;

  Steps::iterator step_at(u64 address) {
    const auto next = steps_.upper_bound(address);
    return steps_.try_emplace(next, address, std::prev(next)->second);
  }

  void merge(Steps::iterator step) {
    if (step != steps_.begin() && std::prev(step)->second == step->second) steps_.erase(step);
  }

  Steps steps_{{0, 0}};  // the count from each address up to the next
};

}  // namespace uhca::model
