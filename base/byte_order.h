// Byte order in the type: InfiniBand and mlx5 are big-endian throughout.
#pragma once

#include <bit>
#include <cstring>

#include "base/types.h"

namespace uhca {

// Converts between host and big-endian order, in either direction.
template <class T>
constexpr T big_endian(T value) {
  return std::endian::native == std::endian::big ? value : std::byteswap(value);
}

template <class T>
class BigEndian {
 public:
  BigEndian() = default;
  constexpr explicit BigEndian(T value) : stored_(big_endian(value)) {}

  constexpr T value() const { return big_endian(stored_); }
  constexpr T stored() const { return stored_; }
  constexpr bool operator==(const BigEndian&) const = default;

 private:
  T stored_;
};

using be16 = BigEndian<u16>;
using be32 = BigEndian<u32>;
using be64 = BigEndian<u64>;

template <class T>
T load_be(const void* unaligned) {
  T value;
  std::memcpy(&value, unaligned, sizeof value);
  return big_endian(value);
}

template <class T>
void store_be(void* unaligned, std::type_identity_t<T> value) {
  value = big_endian(value);
  std::memcpy(unaligned, &value, sizeof value);
}

}  // namespace uhca
