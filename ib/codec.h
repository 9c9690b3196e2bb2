// Packets as the bytes on an InfiniBand wire, from the LRH to the VCRC.
#pragma once

#include <vector>

#include "base/result.h"
#include "ib/headers.h"

namespace uhca::ib {

// A packet on Ethernet becomes its frame (frame_codec.h).
std::vector<u8> encode(const Packet& packet);

// Takes any bytes. Fails with EBADMSG for a bad CRC, and with EPROTO for a malformed packet.
Result<Packet> decode(ConstBytes frame);

// Writes the two CRCs into the last six bytes of a frame that has its headers.
void seal(Bytes frame);

}  // namespace uhca::ib
