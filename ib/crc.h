#pragma once

#include "base/types.h"

namespace uhca::ib {

// The ICRC's, which is Ethernet's, of one span followed by another.
u32 crc32_of(ConstBytes first, ConstBytes second);

// The VCRC's: the polynomial 0x100b, least significant bit first, complemented before and after.
u16 crc16_of(ConstBytes bytes);

}  // namespace uhca::ib
