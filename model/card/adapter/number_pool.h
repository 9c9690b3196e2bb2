#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "base/types.h"

namespace uhca::model {

// Object numbers. A freed one rests for a while, so that a stale packet or key finds nothing.
class NumberPool {
 public:
  NumberPool(u32 first, u32 end) : first_(first), end_(end), used_(first) {}

  std::optional<u32> take() {
    if (used_.size() < end_ && freed_.size() < kResting) {
      used_.push_back(true);
      return used_.size() - 1;
    }
    if (freed_.empty()) return std::nullopt;
    const u32 number = freed_.front();
    freed_.pop_front();
    used_[number] = true;
    return number;
  }

  // A number that is retired and not yet recycled is neither in use nor given out.
  void retire(u32 number) { used_[number] = false; }
  void recycle(u32 number) { freed_.push_back(number); }
  void give_back(u32 number) {
    retire(number);
    recycle(number);
  }

  bool in_use(u32 number) const { return number < used_.size() && used_[number]; }
  u32 end() const { return end_; }

  template <class Visitor>
  void for_each(Visitor visit) const {
    for (u32 number = first_; number < used_.size(); ++number) {
      if (used_[number]) visit(number);
    }
  }

 private:
  static constexpr size_t kResting = 256;

  u32 first_;
  u32 end_;
  std::vector<bool> used_;
  std::deque<u32> freed_;
};

}  // namespace uhca::model
