// One line declares a field of a big-endian structure, counted in bits from its first byte's most
// significant bit, as both the mlx5 and the InfiniBand specifications count.
//
//   struct Cqc { using LogCqSize = Field<0x63, 5>; };
//   struct CreateCqIn { using CqContext = Section<0x80, 0x200>; };
//
//   Cqc::LogCqSize::set(CreateCqIn::CqContext::of(command), 10);
#pragma once

#include <algorithm>
#include <array>

#include "base/byte_order.h"
#include "base/types.h"

namespace uhca {

template <unsigned Bit, unsigned Width>
struct Field {
  static_assert(Width > 0 && Bit % 8 + Width <= 64, "a field spans at most eight bytes");

  using Value = std::conditional_t<(Width > 32), u64, u32>;
  static constexpr unsigned kBit = Bit;
  static constexpr unsigned kWidth = Width;
  static constexpr u64 kMax = ~u64{0} >> (64 - Width);

  // A field past the end of a short buffer reads as zero and ignores writes.
  static constexpr Value get(ConstBytes bytes) {
    return bytes.size() < kEnd ? 0 : static_cast<Value>(load(bytes) >> kShift & kMax);
  }

  // Takes an integer, a bool or an enumeration.
  template <class T>
  static constexpr void set(Bytes bytes, T value) {
    if (bytes.size() < kEnd) return;
    const u64 word = (load(bytes) & ~(kMax << kShift)) | (static_cast<u64>(value) & kMax) << kShift;
#pragma GCC unroll 8
    for (unsigned i = kFirst; i < kEnd; ++i) bytes.data()[i] = word >> 8 * (kEnd - 1 - i);
  }

 private:
  static constexpr unsigned kFirst = Bit / 8;
  static constexpr unsigned kEnd = (Bit + Width + 7) / 8;
  static constexpr unsigned kShift = kEnd * 8 - Bit - Width;

  // The compiler makes one load of this. A copy into part of a word would stall the CPU.
  static constexpr u64 load(ConstBytes bytes) {
    u64 word = 0;
#pragma GCC unroll 8
    for (unsigned i = kFirst; i < kEnd; ++i) word = word << 8 | bytes.data()[i];
    return word;
  }
};

// A nested structure or an array. A width of zero runs to the end of the buffer.
template <unsigned Bit, unsigned Width = 0>
struct Section {
  static_assert(Bit % 8 == 0 && Width % 8 == 0);

  static constexpr unsigned kBit = Bit;
  static constexpr unsigned kWidth = Width;

  // Empty if the buffer is too short to hold the section.
  template <class Buffer>
  static constexpr auto of(Buffer&& buffer) {
    const std::span<std::remove_reference_t<decltype(buffer[0])>> bytes(buffer);
    if (bytes.size() < (Bit + Width) / 8) return bytes.first(0);
    return bytes.subspan(Bit / 8, Width == 0 ? std::dynamic_extent : Width / 8);
  }

  // Copies as much of `value` as the section holds.
  static constexpr void set(Bytes bytes, const auto& value) {
    const Bytes room = of(bytes);
    std::copy_n(std::begin(value), std::min(std::size(value), room.size()), room.begin());
  }
};

}  // namespace uhca
