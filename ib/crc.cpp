#include "ib/crc.h"

#include <zlib.h>

#include <array>

namespace uhca::ib {
namespace {

// No library has this polynomial. Table n holds the CRC of a byte followed by n zeros, so that
// four bytes take one step.
constexpr auto kCrc16Tables = [] {
  constexpr u16 kReflectedPolynomial = 0xd008;
  std::array<std::array<u16, 256>, 4> tables{};
  for (u32 byte = 0; byte < 256; ++byte) {
    u16 crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit)
        crc = crc >> 1 ^ ((crc & 1) != 0 ? kReflectedPolynomial : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

}  // namespace

u32 crc32_of(ConstBytes first, ConstBytes second) {
  return ::crc32_z(::crc32_z(0, first.data(), first.size()), second.data(), second.size());
}

u16 crc16_of(ConstBytes bytes) {
  const auto& [last, third, second, first] = kCrc16Tables;
  u16 crc = 0xffff;
  for (; bytes.size() >= 4; bytes = bytes.subspan(4)) {
    crc = first[(crc ^ bytes[0]) & 0xff] ^ second[crc >> 8 ^ bytes[1]] ^ third[bytes[2]] ^
          last[bytes[3]];
  }
  for (const u8 byte : bytes) crc = crc >> 8 ^ last[(crc ^ byte) & 0xff];
  return ~crc;
}

}  // namespace uhca::ib
