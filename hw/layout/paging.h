// On-demand paging: its capabilities, the events of page faults, and the driver's answer.
#pragma once

#include "base/byte_order.h"
#include "hw/layout/command.h"

namespace uhca::hw {

struct OdpPerTransportServiceCap : Sized<0x4> {
  using Send = Field<0x0, 1>;
  using Receive = Field<0x1, 1>;
  using Write = Field<0x2, 1>;
  using Read = Field<0x3, 1>;
  using Atomic = Field<0x4, 1>;
  using SrqReceive = Field<0x5, 1>;
};

struct OdpCap : Sized<0x100> {
  using RcOdpCaps = Nested<OdpPerTransportServiceCap, 0x80>;
  using UdOdpCaps = Nested<OdpPerTransportServiceCap, 0xc0>;
  using XrcOdpCaps = Nested<OdpPerTransportServiceCap, 0xe0>;
  using DcOdpCaps = Nested<OdpPerTransportServiceCap, 0x100>;
};

// These are bits of a fault's type.
inline constexpr u8 kFaultOfRequester = 1 << 0;
inline constexpr u8 kFaultOfRdma = 1 << 2;

// These are the two forms of a fault's EventData, for subtypes 0 and 1. mlx5_ifc.h has older forms
// than those that Linux reads, so they are written as structures.
struct WqeFaultData {
  be32 bytes_committed{0};
  be16 reserved_a{0};
  be16 wqe{0};
  be16 reserved_b{0};
  be16 packet_bytes{0};
  be32 token{0};
  std::array<u8, 8> reserved_c{};
  be32 type_and_queue{0};
};

struct RdmaFaultData {
  be32 bytes_committed{0};
  be32 rkey{0};
  be16 reserved{0};
  be16 packet_bytes{0};
  be32 length{0};
  be64 address{0};
  be32 type_and_token{0};
};

struct PageFaultResumeIn : Input<Opcode::kPageFaultResume, 0x10> {
  using Error = Field<0x40, 1>;
  using PageFaultType = Field<0x45, 3>;
  using Token = Field<0x68, 24>;
};

}  // namespace uhca::hw
