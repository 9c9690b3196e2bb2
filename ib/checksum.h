// The Internet checksum of RFC 1071.
#pragma once

#include <cstring>

#include "base/byte_order.h"

namespace uhca::ib {

// The sum does not depend on the order of bytes, so it is kept in the packet's own.
class Checksum {
 public:
  // Only the last part may have an odd length.
  Checksum& add(ConstBytes part) {
    // Each lane adds up its upper halves exactly, and its whole values with wrapping.
    using Lanes [[gnu::vector_size(16)]] = u64;
    Lanes wholes{};
    Lanes uppers{};
    for (; part.size() >= 4 * sizeof(Lanes); part = part.subspan(4 * sizeof(Lanes))) {
#pragma GCC unroll 4
      for (size_t index = 0; index < 4; ++index) {
        Lanes lanes;
        std::memcpy(&lanes, &part[index * sizeof lanes], sizeof lanes);
        wholes += lanes;
        uppers += lanes >> 32;
      }
    }
    const Lanes halves = wholes - (uppers << 32) + uppers;
    sum_ += halves[0] + halves[1];
    for (u32 word = 0; part.size() >= sizeof word; part = part.subspan(sizeof word)) {
      std::memcpy(&word, part.data(), sizeof word);
      sum_ += word;
    }
    for (size_t index = 0; index < part.size(); ++index)
      add(u16(part[index] << (index == 1 ? 0 : 8)));
    return *this;
  }

  Checksum& add(u16 number) {
    sum_ += big_endian(number);
    return *this;
  }

  // Gives the sum as a number. A header's field holds the complement.
  u16 sum() const {
    u64 folded = sum_;
    while (folded > 0xffff) folded = (folded & 0xffff) + (folded >> 16);
    return big_endian(static_cast<u16>(folded));
  }
  u16 field() const { return ~sum(); }
  // Says whether the bytes that were added, their own field among them, are intact.
  bool holds() const { return field() == 0; }

 private:
  u64 sum_ = 0;
};

}  // namespace uhca::ib
