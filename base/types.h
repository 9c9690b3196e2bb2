// The vocabulary of every layer: sized integers, byte spans, and numbers that must not be mixed.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

namespace uhca {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;

using Bytes = std::span<u8>;
using ConstBytes = std::span<const u8>;

template <class T>
  requires std::is_trivially_copyable_v<T>
ConstBytes bytes_of(const T& object) {
  return {reinterpret_cast<const u8*>(&object), sizeof object};
}

template <class T>
  requires std::is_trivially_copyable_v<T>
Bytes writable_bytes_of(T& object) {
  return {reinterpret_cast<u8*>(&object), sizeof object};
}

// Copies a T from the front of `bytes`. What they are too short for keeps its default.
template <class T>
T from_bytes(ConstBytes bytes) {
  T value{};
  std::copy_n(bytes.begin(), std::min(bytes.size(), sizeof value),
              writable_bytes_of(value).begin());
  return value;
}

inline std::vector<u8> copy_of(ConstBytes bytes) { return {bytes.begin(), bytes.end()}; }
inline void append(std::vector<u8>& to, ConstBytes bytes) {
  to.insert(to.end(), bytes.begin(), bytes.end());
}

enum class Iova : u64 {};  // an address as the device sees it
enum class Lid : u16 {};
enum class Guid : u64 {};
enum class QpNumber : u32 {};
enum class CqNumber : u32 {};
enum class SrqNumber : u32 {};
enum class EqNumber : u8 {};

// The number inside an enumeration.
template <class E>
  requires std::is_enum_v<E>
constexpr auto raw(E value) {
  return static_cast<std::underlying_type_t<E>>(value);
}

constexpr Iova operator+(Iova base, u64 offset) { return Iova{raw(base) + offset}; }

inline constexpr u64 kPageSize = 4096;

// `alignment` is a power of two.
constexpr u64 align_down(u64 value, u64 alignment) { return value & ~(alignment - 1); }
constexpr u64 align_up(u64 value, u64 alignment) {
  return align_down(value + alignment - 1, alignment);
}

}  // namespace uhca
