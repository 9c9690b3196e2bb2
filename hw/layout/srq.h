// Shared receive queues. From ISSI 1 on, a plain SRQ is a receive memory pool (RMP).
#pragma once

#include "hw/layout/command.h"

namespace uhca::hw {

inline constexpr u32 kRmpReady = 1;      // Rmpc::State
inline constexpr u32 kWqLinkedList = 0;  // Wq::WqType
inline constexpr u16 kArmXrcSrq = 1;     // ARM_XRC_SRQ's OpMod

struct Wq : Sized<0xc0> {
  using WqType = Field<0x0, 4>;
  using WqSignature = Field<0x4, 1>;
  using PageOffset = Field<0x2b, 5>;
  using Lwm = Field<0x30, 16>;
  using Pd = Field<0x48, 24>;
  using UarPage = Field<0x68, 24>;
  using DbrAddr = Field<0x80, 64>;
  using HwCounter = Field<0xc0, 32>;
  using SwCounter = Field<0xe0, 32>;
  using LogWqStride = Field<0x10c, 4>;  // of bytes
  using LogWqPgSz = Field<0x113, 5>;
  using LogWqSz = Field<0x11b, 5>;
};

struct Rmpc : Sized<0xf0> {
  using State = Field<0x8, 4>;
  using Wq = Nested<hw::Wq, 0x180>;
};

// The page list follows the command.
struct CreateRmpOut : Sized<0x10> {
  using Rmpn = Field<0x48, 24>;
};

struct CreateRmpIn : Input<Opcode::kCreateRmp, 0x110, CreateRmpOut> {
  using Ctx = Nested<Rmpc, 0x100>;
};

struct RmpBitmask : Sized<0x8> {
  using Lwm = Field<0x3f, 1>;
};

struct ModifyRmpIn : Input<Opcode::kModifyRmp, 0x110> {
  using RmpState = Field<0x40, 4>;
  using Rmpn = Field<0x48, 24>;
  using Bitmask = Nested<RmpBitmask, 0x80>;
  using Ctx = Nested<Rmpc, 0x100>;
};

struct QueryRmpOut : Sized<0x110> {
  using RmpContext = Nested<Rmpc, 0x100>;
};

struct QueryRmpIn : Input<Opcode::kQueryRmp, 0x10, QueryRmpOut> {
  using Rmpn = Field<0x48, 24>;
};

struct DestroyRmpIn : Input<Opcode::kDestroyRmp, 0x10> {
  using Rmpn = Field<0x48, 24>;
};

struct XrcSrqc : Sized<0x40> {
  using State = Field<0x0, 4>;
  using LogXrcSrqSize = Field<0x4, 4>;
  using WqSignature = Field<0x20, 1>;
  using LogRqStride = Field<0x25, 3>;  // 16 << n bytes
  using Xrcd = Field<0x28, 24>;
  using PageOffset = Field<0x40, 6>;
  using Cqn = Field<0x48, 24>;
  using LogPageSize = Field<0x82, 6>;
  using UserIndex = Field<0x88, 24>;
  using Pd = Field<0xc8, 24>;
  using Lwm = Field<0xe0, 16>;
  using DbRecordAddrH = Field<0x140, 32>;
  using DbRecordAddrL = Field<0x160, 30>;  // the address's bits 31 to 2
};

struct CreateXrcSrqOut : Sized<0x10> {
  using XrcSrqn = Field<0x48, 24>;
};

struct CreateXrcSrqIn : Input<Opcode::kCreateXrcSrq, 0x110, CreateXrcSrqOut> {
  using XrcSrqContextEntry = Nested<XrcSrqc, 0x80>;
  using Pas = Section<0x880>;
};

struct ArmXrcSrqIn : Input<Opcode::kArmXrcSrq, 0x10> {
  using OpMod = Field<0x30, 16>;
  using XrcSrqn = Field<0x48, 24>;
  using Lwm = Field<0x70, 16>;
};

struct QueryXrcSrqOut : Sized<0x110> {
  using XrcSrqContextEntry = Nested<XrcSrqc, 0x80>;
};

struct QueryXrcSrqIn : Input<Opcode::kQueryXrcSrq, 0x10, QueryXrcSrqOut> {
  using XrcSrqn = Field<0x48, 24>;
};

struct DestroyXrcSrqIn : Input<Opcode::kDestroyXrcSrq, 0x10> {
  using XrcSrqn = Field<0x48, 24>;
};

}  // namespace uhca::hw
