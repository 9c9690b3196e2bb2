#pragma once

#include <chrono>
#include <string>

#include "base/types.h"

namespace uhca::model {

// What a degraded cable does to the packets in each direction. The first four are probabilities.
struct CableFault {
  double drop = 0;
  double corrupt = 0;
  double duplicate = 0;
  double reorder = 0;
  std::chrono::nanoseconds delay{};
  u64 seed = 1;
};

inline constexpr std::chrono::seconds kLongestDelay{60};

// Describes a fault for `uhca status`, as in "drop 1%, delay 2 ms, seed 1".
std::string to_string(const CableFault& fault);

}  // namespace uhca::model
