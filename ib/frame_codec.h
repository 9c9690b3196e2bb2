// Packets as the bytes on an Ethernet wire, from the destination's MAC to before the FCS.
#pragma once

#include <vector>

#include "base/result.h"
#include "ib/frame.h"
#include "ib/headers.h"

namespace uhca::ib {

// The packet has an Encapsulation. A frame that is too short for the wire is padded.
std::vector<u8> encode_frame(const Packet& packet);

// Makes a packet of a frame without taking it apart. Gives nothing if it lacks a whole header.
std::optional<Packet> plain_frame(std::vector<u8> frame);

// Says which RoCE a frame claims to be, if any.
RoceVersion roce_version_of(const FrameLayers& layers);

// Takes any bytes. Fails with EBADMSG for a bad ICRC or IP checksum, and with EPROTO for a frame
// that is malformed or is not RoCE.
Result<Packet> decode_roce(ConstBytes frame);

}  // namespace uhca::ib
