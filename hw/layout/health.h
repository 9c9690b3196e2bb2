// The registers for time-outs and resets. Linux declares them in C structures and enumerations,
// which the test of layouts does not read.
#pragma once

#include "hw/layout/interface.h"

namespace uhca::hw {

// The mode shares a register with the command queue's address. It has one more bit than
// InitialSeg::NicInterface.
using InterfaceModeField = Field<0xb5, 3>;
enum class InterfaceMode : u8 { kFull = 0, kDisabled = 1, kNoDram = 2, kResetting = 7 };

using FirmwareResetSupported = Field<0xfe1, 1>;

// These are byte offsets in BAR 0, each of a DefaultTimeout. Firmware that states no time-outs,
// here or in the DTOR register, leaves the second at zero.
inline constexpr u64 kCommandTimeoutOffset = 0xff8;
inline constexpr u64 kQueueTimeoutOffset = 0xffc;

// The gateway is a physical function's vendor-specific PCI capability. It leads to the address
// spaces of the chip, which all functions share. These are its registers, by their byte offsets.
enum class GatewayRegister : u32 {
  kControl = 0x4,  // The low 16 bits choose a space.
  kTicket = 0x8,   // Each read gives a new number.
  kLock = 0xc,     // It takes a ticket while it is zero, and zero at any time.
  kAddress = 0x10,
  kData = 0x14,
};
inline constexpr u32 kGatewayBytes = 0x18;
inline constexpr u32 kGatewaySpaceMask = 0xffff;
inline constexpr u32 kGatewaySpaceFound = 7U << 29;  // One of these is set if the space exists.
// The driver sets this bit of kAddress to write, and clears it to read. The card flips it when
// done.
inline constexpr u32 kGatewayFlag = 1U << 31;

// A semaphore in this space behaves as kLock does. This one says which function resets the chip.
inline constexpr u32 kSemaphoreSpace = 0xa;
inline constexpr u32 kResetSemaphore = 0x20;

}  // namespace uhca::hw
