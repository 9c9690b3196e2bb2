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

// Both CRCs take each byte's low bit first, so their polynomials are reflected: the highest bit
// stands for 1, and the term of the highest degree is left out.
template <class Crc>
constexpr Crc kPolynomial = static_cast<Crc>(sizeof(Crc) == 2 ? 0xd008 : 0xedb88320);

constexpr u64 times_x(u64 remainder, u64 polynomial) {
  return remainder >> 1 ^ ((remainder & 1) != 0 ? polynomial : 0);
}

// Table n holds the CRC of a byte followed by n zeros, so that four bytes take one step.
template <class Crc>
constexpr auto kTables = [] {
  std::array<std::array<Crc, 256>, 4> tables{};
  for (u32 byte = 0; byte < 256; ++byte) {
    Crc crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = times_x(crc, kPolynomial<Crc>);
      table[byte] = crc;
    }
  }
  return tables;
}();

// Takes a CRC's register, and returns what it holds after the bytes. No library has the VCRC, and
// zlib is slow to start.
template <class Crc>
Crc advance(Crc start, ConstBytes bytes) {
  constexpr size_t kLeastForZlib = 128;
  u32 crc = start;
  if (sizeof(Crc) == 4 && bytes.size() >= kLeastForZlib)
    return ~::crc32_z(~crc, bytes.data(), bytes.size());
  const auto& [last, third, second, first] = kTables<Crc>;
  for (; bytes.size() >= 4; bytes = bytes.subspan(4)) {
    crc = first[(crc ^ bytes[0]) & 0xff] ^ second[(crc >> 8 ^ bytes[1]) & 0xff] ^
          third[(crc >> 16 ^ bytes[2]) & 0xff] ^ last[crc >> 24 ^ bytes[3]];
  }
  for (const u8 byte : bytes) crc = crc >> 8 ^ last[(crc ^ byte) & 0xff];
  return crc;
}

#if defined(__x86_64__)

// Carry-less multiplication *folds* a message into 16 bytes that leave the same remainder. If the
// divisor is the product of the two polynomials, those bytes have the same two CRCs.
constexpr u32 kProductBits = 48;
constexpr u64 kProduct = [] {
  const u64 whole32 = u64{kPolynomial<u32>} << 1 | 1;
  const u64 whole16 = u64{kPolynomial<u16>} << 1 | 1;
  u64 product = 0;
  for (int bit = 0; bit <= 16; ++bit) product ^= (whole16 >> bit & 1) * whole32 << bit;
  return product >> 1;
}();

consteval u64 remainder_of_x_to_the(u32 power) {
  u64 remainder = u64{1} << (kProductBits - 1);
  for (u32 step = 0; step < power; ++step) remainder = times_x(remainder, kProduct);
  return remainder << (64 - kProductBits);
}

constexpr size_t kLaneBytes = 16;
constexpr size_t kLanes = 8;

// Returns 16 bytes that count, `kDistance` bytes further on, as `lane` does where it is. A product
// of reflected operands comes out multiplied by x, which the powers allow for.
template <u32 kDistance>
[[gnu::target("pclmul")]] __m128i move_on(__m128i lane) {
  const __m128i factors = _mm_set_epi64x(remainder_of_x_to_the(8 * kDistance - 1),
                                         remainder_of_x_to_the(8 * kDistance + 63));
  return _mm_clmulepi64_si128(lane, factors, 0x00) ^ _mm_clmulepi64_si128(lane, factors, 0x11);
}

// Advances both registers over whole rounds of the lanes, and returns the bytes that are left. A
// register joins the first bytes, so there is a first lane for each.
[[gnu::target("pclmul")]] ConstBytes fold(u32& crc32, u16& crc16, ConstBytes bytes) {
  constexpr size_t kRoundBytes = kLanes * kLaneBytes;
  const auto load = [&bytes](size_t lane) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(&bytes[lane * kLaneBytes]));
  };
  __m128i first16 = load(0) ^ _mm_cvtsi64_si128(crc16);
  __m128i lanes[kLanes] = {load(0) ^ _mm_cvtsi64_si128(crc32)};
  for (size_t lane = 1; lane < kLanes; ++lane) lanes[lane] = load(lane);
  while ((bytes = bytes.subspan(kRoundBytes)).size() >= kRoundBytes) {
    first16 = move_on<kRoundBytes>(first16) ^ load(0);
#pragma GCC unroll 8
    for (size_t lane = 0; lane < kLanes; ++lane)
      lanes[lane] = move_on<kRoundBytes>(lanes[lane]) ^ load(lane);
  }
  __m128i first32 = lanes[0];
  for (size_t lane = 1; lane < kLanes; ++lane) {
    first32 = move_on<kLaneBytes>(first32) ^ lanes[lane];
    first16 = move_on<kLaneBytes>(first16) ^ lanes[lane];
  }
  crc32 = advance<u32>(0, std::bit_cast<std::array<u8, kLaneBytes>>(first32));
  crc16 = advance<u16>(0, std::bit_cast<std::array<u8, kLaneBytes>>(first16));
  return bytes;
}

#endif

// Takes as many of the bytes as the CPU can fold, and returns the rest.
ConstBytes fold_if_able([[maybe_unused]] u32& crc32, [[maybe_unused]] u16& crc16,
                        ConstBytes bytes) {
#if defined(__x86_64__)
  if (bytes.size() >= kLanes * kLaneBytes && __builtin_cpu_supports("pclmul"))
    return fold(crc32, crc16, bytes);
#endif
  return bytes;
}

}  // namespace

Crcs::Crcs(ConstBytes start_for_crc32, ConstBytes start_for_crc16)
    : crc32_(advance<u32>(~0U, start_for_crc32)), crc16_(advance<u16>(0xffff, start_for_crc16)) {}

void Crcs::add(ConstBytes bytes) {
  const ConstBytes rest = fold_if_able(crc32_, crc16_, bytes);
  crc32_ = advance(crc32_, rest);
  crc16_ = advance(crc16_, rest);
}

u32 crc32_of(ConstBytes first, ConstBytes second) {
  u32 crc = advance<u32>(~0U, first);
  u16 unused = 0;
  const ConstBytes rest = fold_if_able(crc, unused, second);
  return ~advance(crc, rest);
}

}  // namespace uhca::ib
