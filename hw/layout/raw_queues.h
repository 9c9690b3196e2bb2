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
  using TransportDomain = Field<0x128, 24>;
};

struct CreateTisOut : Sized<0x10> {
  using Tisn = Field<0x48, 24>;
};

struct CreateTisIn : Input<Opcode::kCreateTis, 0xc0, CreateTisOut> {
  using Ctx = Nested<Tisc, 0x100>;
};

struct ModifyTisIn : Input<Opcode::kModifyTis, 0xc0> {
  using Tisn = Field<0x48, 24>;
  using Bitmask = Field<0x80, 64>;
  using Ctx = Nested<Tisc, 0x100>;
};
inline constexpr u64 kModifyTisPriority = 1 << 0;

struct DestroyTisIn : Input<Opcode::kDestroyTis, 0x10> {
  using Tisn = Field<0x48, 24>;
};

// An RQT lists the RQs among which a TIR's hash chooses. The list follows it, in words of 32 bits.
struct Rqtc : Sized<0xf0> {
  using RqtMaxSize = Field<0xb0, 16>;
  using RqtActualSize = Field<0xd0, 16>;
};

struct CreateRqtOut : Sized<0x10> {
  using Rqtn = Field<0x48, 24>;
};

struct CreateRqtIn : Input<Opcode::kCreateRqt, 0x110, CreateRqtOut> {
  using RqtContext = Nested<Rqtc, 0x100>;
};

struct ModifyRqtIn : Input<Opcode::kModifyRqt, 0x110> {
  using Rqtn = Field<0x48, 24>;
  using Bitmask = Field<0x80, 64>;
  using Ctx = Nested<Rqtc, 0x100>;
};
inline constexpr u64 kModifyRqtList = 1 << 0;

struct DestroyRqtIn : Input<Opcode::kDestroyRqt, 0x10> {
  using Rqtn = Field<0x48, 24>;
};

enum class HashFunction : u8 { kNone = 0, kInvertedXor8 = 1, kToeplitz = 2 };  // Tirc::RxHashFn

// These are the bits of RxHashFieldSelect::SelectedFields.
inline constexpr u32 kHashSourceIp = 1 << 0;
inline constexpr u32 kHashDestinationIp = 1 << 1;
inline constexpr u32 kHashSourcePort = 1 << 2;
inline constexpr u32 kHashDestinationPort = 1 << 3;
inline constexpr u32 kHashIpsecSpi = 1 << 4;

struct RxHashFieldSelect : Sized<0x4> {
  using L3ProtType = Field<0x0, 1>;  // 1 is IPv6
  using L4ProtType = Field<0x1, 1>;  // 1 is UDP
  using SelectedFields = Field<0x2, 30>;
};

// These are the bits of Tirc::SelfLbBlock. Despite that name, a TIR takes the frames that its own
// transport domain has sent only if their bit is set.
inline constexpr u32 kTakeOwnUnicast = 1 << 0;
inline constexpr u32 kTakeOwnMulticast = 1 << 1;

struct Tirc : Sized<0xf0> {
  using DispType = Field<0x20, 4>;  // 0 names an RQ, and 1 an RQT
  using PacketMergeMask = Field<0x94, 4>;
  using InlineRqn = Field<0xe8, 24>;
  using RxHashSymmetric = Field<0x100, 1>;
  using TunneledOffloadEn = Field<0x102, 1>;
  using IndirectTable = Field<0x108, 24>;
  using RxHashFn = Field<0x120, 4>;
  using SelfLbBlock = Field<0x126, 2>;
  using TransportDomain = Field<0x128, 24>;
  using RxHashToeplitzKey = Section<0x140, 0x140>;
  using RxHashFieldSelectorOuter = Nested<RxHashFieldSelect, 0x280>;
};

struct CreateTirOut : Sized<0x10> {
  using Tirn = Field<0x48, 24>;
};

struct CreateTirIn : Input<Opcode::kCreateTir, 0x110, CreateTirOut> {
  using Ctx = Nested<Tirc, 0x100>;
};

struct ModifyTirIn : Input<Opcode::kModifyTir, 0x110> {
  using Tirn = Field<0x48, 24>;
  using Bitmask = Field<0x80, 64>;
  using Ctx = Nested<Tirc, 0x100>;
};
inline constexpr u64 kModifyTirMerging = 1 << 0;
inline constexpr u64 kModifyTirHash = 1 << 2;
inline constexpr u64 kModifyTirLoopback = 1 << 4;

struct DestroyTirIn : Input<Opcode::kDestroyTir, 0x10> {
  using Tirn = Field<0x48, 24>;
};

enum class RawQueueState : u8 { kReset = 0, kReady = 1, kError = 3 };
inline constexpr u32 kWqCyclic = 1;  // Wq::WqType

struct Sqc : Sized<0xf0> {
  using Rlky = Field<0x0, 1>;
  using FlushInErrorEn = Field<0x3, 1>;
  using AllowMultiPktSendWqe = Field<0x4, 1>;
  using MinWqeInlineMode = Field<0x5, 3>;
  using State = Field<0x8, 4>;
  using RegUmr = Field<0xc, 1>;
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
inline constexpr u64 kModifyRqVsd = 1 << 1;
inline constexpr u64 kModifyRqCounterSet = 1 << 3;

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
