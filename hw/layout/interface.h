// The init segment at the start of BAR 0, and the command queue's entries and mailboxes.
#pragma once

#include "hw/layout/command.h"

namespace uhca::hw {

inline constexpr u32 kCommandInterfaceRevision = 5;

struct HealthBuffer : Sized<0x40> {
  using AssertExistptr = Field<0x100, 32>;
  using AssertCallra = Field<0x120, 32>;
  using FwVersion = Field<0x180, 32>;
  using Rfr = Field<0x1c0, 1>;  // firmware asks for a reset
  using IriscIndex = Field<0x1e0, 8>;
  using Synd = Field<0x1e8, 8>;
  using ExtSynd = Field<0x1f0, 16>;
};

struct InitialSeg : Sized<0x400c> {
  using FwRevMinor = Field<0x0, 16>;
  using FwRevMajor = Field<0x10, 16>;
  using CmdInterfaceRev = Field<0x20, 16>;
  using FwRevSubminor = Field<0x30, 16>;
  using CmdqPhyAddr6332 = Field<0x80, 32>;
  using CmdqPhyAddr3112 = Field<0xa0, 20>;
  using NicInterface = Field<0xb6, 2>;
  using LogCmdqSize = Field<0xb8, 4>;
  using LogCmdqStride = Field<0xbc, 4>;
  using CommandDoorbellVector = Field<0xc0, 32>;
  using Initializing = Field<0xfe0, 1>;
  using HealthBuffer = Nested<hw::HealthBuffer, 0x1000>;
};

// Byte offsets in BAR 0, past the structure above.
inline constexpr u64 kInternalTimerOffset = 0x1000;  // high word, then low
inline constexpr u64 kHealthCounterOffset = 0x1010;  // in the low 24 bits

// The byte offset of the 32-bit register that holds a field of the init segment.
template <class F>
inline constexpr u64 kRegisterOf = F::kBit / 32 * 4;

inline constexpr u8 kCommandTransportPcie = 7;

// Whether the entry and its mailboxes reached firmware intact. The command's own status is apart.
enum class DeliveryStatus : u8 {
  kOk = 0x00,
  kBadSignature = 0x01,
  kBadToken = 0x02,
  kBadBlockNumber = 0x03,
  kBadOutputPointer = 0x04,
  kBadInputPointer = 0x05,
  kInternalError = 0x06,
  kBadInputLength = 0x07,
  kBadOutputLength = 0x08,
  kReservedNotZero = 0x09,
  kBadType = 0x10,
};

struct CmdQueueEntry : Sized<0x40> {
  using Type = Field<0x0, 8>;
  using InputLength = Field<0x20, 32>;
  using InputMailboxPointer6332 = Field<0x40, 32>;
  using CommandInputInlineData = Section<0x80, 0x80>;
  using CommandOutputInlineData = Section<0x100, 0x80>;
  using OutputMailboxPointer6332 = Field<0x180, 32>;
  using OutputLength = Field<0x1c0, 32>;
  using Token = Field<0x1e0, 8>;
  using Signature = Field<0x1e8, 8>;
  using Status = Field<0x1f8, 7>;
  using Ownership = Field<0x1ff, 1>;  // 1 while firmware has the entry
};

struct CmdIfBox : Sized<0x240> {
  using MailboxData = Section<0x0, 0x1000>;
  using NextPointer6332 = Field<0x1180, 32>;
  using BlockNumber = Field<0x11c0, 32>;
  using Token = Field<0x11e8, 8>;
  using CtrlSignature = Field<0x11f0, 8>;
  using Signature = Field<0x11f8, 8>;
};

}  // namespace uhca::hw
