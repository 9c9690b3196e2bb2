// The Internet checksum of RFC 1071.
#pragma once

#include <cstring>

#include "base/byte_order.h"

namespace uhca::daemon::ipoib {

// The sum does not depend on the order of bytes, so it is kept in the packet's own.
class Checksum {
 public:
  // Only the last part may have an odd length.
  Checksum& add(ConstBytes part) {
    // Each lane adds its two halves, which cannot overflow it within any packet.
    using Lanes [[gnu::vector_size(16)]] = u64;
    std::array<Lanes, 2> sums{};
    for (std::array<Lanes, 2> block; part.size() >= sizeof block;
         part = part.subspan(sizeof block)) {
      std::memcpy(&block, part.data(), sizeof block);
      sums[0] += (block[0] & 0xffff'ffff) + (block[0] >> 32);
      sums[1] += (block[1] & 0xffff'ffff) + (block[1] >> 32);
    }
    sum_ += sums[0][0] + sums[0][1] + sums[1][0] + sums[1][1];
    for (u16 word = 0; part.size() >= sizeof word; part = part.subspan(sizeof word)) {
      std::memcpy(&word, part.data(), sizeof word);
      sum_ += word;
    }
    return part.empty() ? *this : add(u16(part[0] << 8));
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

}  // namespace uhca::daemon::ipoib
