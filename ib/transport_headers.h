// The BTH and all that follows it up to the ICRC, which is the same on InfiniBand and in RoCE.
#pragma once

#include "base/field.h"
#include "base/result.h"
#include "ib/headers.h"

namespace uhca::ib {

// The ICRC takes this field of the BTH as all ones.
using BthVariant = Field<32, 8>;

// `room` has transport_bytes() of zeros, less the ICRC.
void write_transport(const Packet& packet, Bytes room);

// Takes any bytes, from the BTH to before the ICRC. Fails with EPROTO if they are malformed.
Result<> read_transport(ConstBytes bytes, Packet& packet);

}  // namespace uhca::ib
