// The liberties that a seed chooses. Each depends only on the seed and on counts that the program
// itself decides, and is measured in the program's polls, so the same seed takes the same liberties
// however the machine schedules it.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>

#include "base/types.h"

namespace uhca::model {

struct RequestLiberties {
  u32 polls_before_start = 0;  // The card does not even read the buffer until then.
  u32 polls_before_completion = 0;
  bool lets_others_pass = false;  // This counts for a READ or an atomic.
};

class Liberties {
 public:
  explicit Liberties(u64 seed) : seed_(seed) {}

  // The arguments count the QPs that the process made before, and the QP's earlier requests.
  RequestLiberties of_request(u64 qp, u64 request) const {
    const auto dice = roll(1 + qp, request);
    // A quick card shows some bugs, and a slow one others.
    const u32 start = dice[0] % 4 == 0 ? 0 : 1 + dice[1] % 8;
    const u32 delay = dice[2] % 2 == 0 ? 0 : 1 + dice[3] % 32;
    return {start, start + delay, dice[4] % 2 == 0};
  }

  // Returns how many polls miss the `ordinal`th completion of a CQ, after it has been written.
  u32 of_completion(u64 ordinal) const {
    const auto dice = roll(0, ordinal);
    return dice[0] % 4 == 0 ? 1 + dice[1] % 4 : 0;
  }

 private:
  std::array<u8, 8> roll(u64 queue, u64 ordinal) const {
    const std::array words{queue, ordinal};
    return std::bit_cast<std::array<u8, 8>>(XXH3_64bits_withSeed(&words, sizeof words, seed_));
  }

  u64 seed_;
};

}  // namespace uhca::model
