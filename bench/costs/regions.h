#pragma once

#include <vector>

#include "tests/support/endpoint.h"

namespace uhca::bench {

// Memory for regions of one page each. A page lies between any two, so that they cannot be merged.
class Regions {
 public:
  explicit Regions(u64 count) : count_(count), pages_(2 * count * kPageSize) {
    test::fill(pages_.bytes(), 1);
  }

  Regions(const test::Device& device, u64 count) : Regions(count) { register_all(device); }

  void register_all(const test::Device& device) {
    for (u64 i = 0; i < count_; ++i) {
      mrs_.push_back(device.register_memory(pages_.bytes().subspan(2 * i * kPageSize, kPageSize)));
    }
  }

  void deregister_all() { mrs_.clear(); }

 private:
  u64 count_;
  test::Pages pages_;
  std::vector<test::Owned<ibv_mr>> mrs_;
};

}  // namespace uhca::bench
