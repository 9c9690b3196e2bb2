// What a fuzz target defines. libFuzzer or replay.cpp calls it.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "base/types.h"

namespace uhca::fuzz {

void run(ConstBytes input);

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "this does not hold: %s\n", what);
  std::abort();
}

// Both take from the front of the input, and make do with what is left of it.
inline ConstBytes take(ConstBytes& input, size_t count) {
  const ConstBytes taken = input.first(std::min(count, input.size()));
  input = input.subspan(taken.size());
  return taken;
}

inline u8 take_byte(ConstBytes& input) { return input.empty() ? 0 : take(input, 1)[0]; }

}  // namespace uhca::fuzz
