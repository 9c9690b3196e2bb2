// A CQ whose CQEs have 128 bytes, of which the second half is an ordinary CQE. A poll first copies
// those halves to an ordinary ring of the same size, so the polls of other CQs need no stride.
#pragma once

#include "verbs/datapath/completion_queue.h"

namespace uhca::verbs {

class WideRing {
 public:
  WideRing(u8* memory, u32 size)
      : wide_(reinterpret_cast<mlx5_cqe64*>(memory)),
        entries_(size),
        narrow_{entries_.data(), size} {
    narrow_.clear();
    CqRing{wide_, 2 * size}.clear();
  }

  const CqRing& narrow() const { return narrow_; }

  // A thread that finds another at work leaves it to that one.
  void catch_up() {
    if (!gate_.try_enter()) return;
    for (u8 op_own;; ++copied_) {
      const CqRing wide{wide_, 2 * narrow_.size};
      if (!wide.is_ready(2 * copied_ + 1, op_own)) break;
      hw::order_reads_from_device();
      narrow_.put(copied_, wide.at(2 * copied_ + 1));
    }
    gate_.leave();
  }

 private:
  mlx5_cqe64* wide_;
  std::vector<mlx5_cqe64> entries_;
  CqRing narrow_;
  u64 copied_ = 0;
  Gate gate_;
};

}  // namespace uhca::verbs
