// The queues of plain Ethernet frames. An SQ sends through a TIS, and a TIR hands frames to an RQ.
#pragma once

#include "hw/layout/srq.h"

namespace uhca::hw {

struct AllocTransportDomainOut : Sized<0x10> {
  using TransportDomain = Field<0x48, 24>;
};

struct AllocTransportDomainIn
    : Input<Opcode::kAllocTransportDomain, 0x10, AllocTransportDomainOut> {};

struct DeallocTransportDomainIn : Input<Opcode::kDeallocTransportDomain, 0x10> {
  using TransportDomain = Field<0x48, 24>;
};

struct Tisc : Sized<0xa0> {
  using Prio = Field<0xc, 4>;
  using TransportDomain = Field<0x128, 24>;
};

struct CreateTisOut : Sized<0x10> {
  using Tisn = Field<0x48, 24>;
};

struct CreateTisIn : Input<Opcode::kCreateTis, 0xc0, CreateTisOut> {
  using Ctx = Nested<Tisc, 0x100>;
};

struct DestroyTisIn : Input<Opcode::kDestroyTis, 0x10> {
  using Tisn = Field<0x48, 24>;
};

struct Tirc : Sized<0xf0> {
  using DispType = Field<0x20, 4>;
  using InlineRqn = Field<0xe8, 24>;
  using IndirectTable = Field<0x108, 24>;
  using RxHashFn = Field<0x120, 4>;
  using SelfLbBlock = Field<0x126, 2>;
  using TransportDomain = Field<0x128, 24>;
};

struct CreateTirOut : Sized<0x10> {
  using Tirn = Field<0x48, 24>;
};

struct CreateTirIn : Input<Opcode::kCreateTir, 0x110, CreateTirOut> {
  using Ctx = Nested<Tirc, 0x100>;
};

struct DestroyTirIn : Input<Opcode::kDestroyTir, 0x10> {
  using Tirn = Field<0x48, 24>;
};

enum class RawQueueState : u8 { kReset = 0, kReady = 1, kError = 3 };
inline constexpr u32 kWqCyclic = 1;  // Wq::WqType

struct Sqc : Sized<0xf0> {
  using Rlky = Field<0x0, 1>;
  using FlushInErrorEn = Field<0x3, 1>;
  using MinWqeInlineMode = Field<0x5, 3>;
  using State = Field<0x8, 4>;
  using TsFormat = Field<0x1a, 2>;
  using UserIndex = Field<0x28, 24>;
  using Cqn = Field<0x48, 24>;
  using TisLstSz = Field<0x100, 16>;
  using TisNum0 = Field<0x168, 24>;
  using Wq = Nested<hw::Wq, 0x180>;
};

// The page list follows the command, as it does for an RQ.
struct CreateSqOut : Sized<0x10> {
  using Sqn = Field<0x48, 24>;
};

struct CreateSqIn : Input<Opcode::kCreateSq, 0x110, CreateSqOut> {
  using Ctx = Nested<Sqc, 0x100>;
};

struct ModifySqIn : Input<Opcode::kModifySq, 0x110> {
  using SqState = Field<0x40, 4>;
  using Sqn = Field<0x48, 24>;
  using ModifyBitmask = Field<0x80, 64>;
  using Ctx = Nested<Sqc, 0x100>;
};

struct QuerySqOut : Sized<0x110> {
  using SqContext = Nested<Sqc, 0x100>;
};

struct QuerySqIn : Input<Opcode::kQuerySq, 0x10, QuerySqOut> {
  using Sqn = Field<0x48, 24>;
};

struct DestroySqIn : Input<Opcode::kDestroySq, 0x10> {
  using Sqn = Field<0x48, 24>;
};

struct Rqc : Sized<0xf0> {
  using Rlky = Field<0x0, 1>;
  using ScatterFcs = Field<0x2, 1>;
  using Vsd = Field<0x3, 1>;
  using MemRqType = Field<0x4, 4>;
  using State = Field<0x8, 4>;
  using FlushInErrorEn = Field<0xd, 1>;
  using TsFormat = Field<0x1a, 2>;
  using UserIndex = Field<0x28, 24>;
  using Cqn = Field<0x48, 24>;
  using CounterSetId = Field<0x60, 8>;
  using Wq = Nested<hw::Wq, 0x180>;
};

struct CreateRqOut : Sized<0x10> {
  using Rqn = Field<0x48, 24>;
};

struct CreateRqIn : Input<Opcode::kCreateRq, 0x110, CreateRqOut> {
  using Ctx = Nested<Rqc, 0x100>;
};

struct ModifyRqIn : Input<Opcode::kModifyRq, 0x110> {
  using RqState = Field<0x40, 4>;
  using Rqn = Field<0x48, 24>;
  using ModifyBitmask = Field<0x80, 64>;
  using Ctx = Nested<Rqc, 0x100>;
};

struct QueryRqOut : Sized<0x110> {
  using RqContext = Nested<Rqc, 0x100>;
};

struct QueryRqIn : Input<Opcode::kQueryRq, 0x10, QueryRqOut> {
  using Rqn = Field<0x48, 24>;
};

struct DestroyRqIn : Input<Opcode::kDestroyRq, 0x10> {
  using Rqn = Field<0x48, 24>;
};

}  // namespace uhca::hw
