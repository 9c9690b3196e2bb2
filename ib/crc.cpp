#include "ib/crc.h"

#include <zlib.h>

#include <array>
#include <bit>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace uhca::ib {
namespace {

// Both CRCs take each byte's low bit first, so their polynomials are reflected.
constexpr u16 kCrc16Polynomial = 0xd008;
constexpr u32 kCrc32Polynomial = 0xedb88320;

template <auto kPolynomial>
constexpr auto times_x(decltype(kPolynomial) remainder) -> decltype(kPolynomial) {
  return remainder >> 1 ^ ((remainder & 1) != 0 ? kPolynomial : 0);
}

// No library has this polynomial. Table n holds the CRC of a byte followed by n zeros, so that
// four bytes take one step.
constexpr auto kCrc16Tables = [] {
  std::array<std::array<u16, 256>, 4> tables{};
  for (u32 byte = 0; byte < 256; ++byte) {
    u16 crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = times_x<kCrc16Polynomial>(crc);
      table[byte] = crc;
    }
  }
  return tables;
}();

// These two take a CRC's register, and return what it holds after the bytes.
u16 advance(u16 crc, ConstBytes bytes) {
  const auto& [last, third, second, first] = kCrc16Tables;
  for (; bytes.size() >= 4; bytes = bytes.subspan(4)) {
    crc = first[(crc ^ bytes[0]) & 0xff] ^ second[crc >> 8 ^ bytes[1]] ^ third[bytes[2]] ^
          last[bytes[3]];
  }
  for (const u8 byte : bytes) crc = crc >> 8 ^ last[(crc ^ byte) & 0xff];
  return crc;
}
u32 advance(u32 crc, ConstBytes bytes) {
  return bytes.empty() ? crc : ~::crc32_z(~crc, bytes.data(), bytes.size());
}

#if defined(__x86_64__)

constexpr size_t kLaneBytes = 16;
constexpr size_t kLanes = 4;

// Returns the remainder of x to this power, as the carry-less multiplication wants it.
template <auto kPolynomial>
consteval u64 remainder_of(u32 power) {
  constexpr u32 kBits = 8 * sizeof kPolynomial;
  decltype(kPolynomial) remainder = 1U << (kBits - 1);
  for (u32 step = 0; step < power; ++step) remainder = times_x<kPolynomial>(remainder);
  return u64{remainder} << (64 - kBits);
}

// Returns 16 bytes that count in the CRC, `kDistance` bytes further on, as `lane` does where it is.
// A product of reflected operands comes out multiplied by x, which the powers allow for.
template <auto kPolynomial, u32 kDistance>
[[gnu::target("pclmul")]] __m128i move_on(__m128i lane) {
  const __m128i factors = _mm_set_epi64x(remainder_of<kPolynomial>(8 * kDistance - 1),
                                         remainder_of<kPolynomial>(8 * kDistance + 63));
  return _mm_clmulepi64_si128(lane, factors, 0x00) ^ _mm_clmulepi64_si128(lane, factors, 0x11);
}

// Folds the bytes into 16 that have the same CRC, which is about ten times as quick as the tables.
template <auto kPolynomial>
[[gnu::target("pclmul")]] auto fold(decltype(kPolynomial) crc, ConstBytes bytes) {
  const auto take = [&bytes] {
    const u8* start = std::exchange(bytes, bytes.subspan(kLaneBytes)).data();
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(start));
  };
  __m128i lanes[kLanes] = {take() ^ _mm_cvtsi64_si128(crc), take(), take(), take()};
  while (bytes.size() >= sizeof lanes) {
#pragma GCC unroll 4
    for (__m128i& lane : lanes) lane = move_on<kPolynomial, sizeof lanes>(lane) ^ take();
  }
  __m128i folded = lanes[0];
  for (size_t lane = 1; lane < kLanes; ++lane)
    folded = move_on<kPolynomial, kLaneBytes>(folded) ^ lanes[lane];
  while (bytes.size() >= kLaneBytes) folded = move_on<kPolynomial, kLaneBytes>(folded) ^ take();
  const auto equivalent = std::bit_cast<std::array<u8, kLaneBytes>>(folded);
  return advance(advance(decltype(crc){0}, equivalent), bytes);
}

#endif

template <auto kPolynomial>
auto advance_quickly(decltype(kPolynomial) crc, ConstBytes bytes) {
#if defined(__x86_64__)
  if (bytes.size() >= kLanes * kLaneBytes && __builtin_cpu_supports("pclmul"))
    return fold<kPolynomial>(crc, bytes);
#endif
  return advance(crc, bytes);
}

}  // namespace

u32 crc32_of(ConstBytes first, ConstBytes second) {
  return ~advance_quickly<kCrc32Polynomial>(advance(~u32{0}, first), second);
}

u16 crc16_of(ConstBytes bytes) { return ~advance_quickly<kCrc16Polynomial>(0xffff, bytes); }

}  // namespace uhca::ib
