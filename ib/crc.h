#pragma once

#include "base/types.h"

namespace uhca::ib {

// The two CRCs of a packet. They may start with different bytes, and take the rest in one pass.
class Crcs {
 public:
  Crcs(ConstBytes start_for_crc32, ConstBytes start_for_crc16);
  void add(ConstBytes bytes);

  // The ICRC's is Ethernet's.
  u32 crc32() const { return ~crc32_; }
  // The VCRC's has the polynomial 0x100b, and is otherwise made in the same way.
  u16 crc16() const { return ~crc16_; }

 private:
  u32 crc32_;
  u16 crc16_;
};

// Returns the CRC-32 of one span followed by another.
u32 crc32_of(ConstBytes first, ConstBytes second);

}  // namespace uhca::ib
