// Queue pairs and multicast groups.
#pragma once

#include "hw/layout/command.h"

namespace uhca::hw {

enum class QpcState : u8 {
  kReset = 0,
  kInit = 1,
  kRtr = 2,
  kRts = 3,
  kSqError = 4,
  kSqDrained = 5,
  kError = 6,
  kSqDraining = 7
};
inline constexpr std::array kQpcStateNames{"RESET", "INIT", "RTR", "RTS",
                                           "SQE",   "SQD",  "ERR", "SQD"};

enum class ServiceType : u8 {
  kRc = 0,
  kUc = 1,
  kUd = 2,
  kXrc = 3,
  kDci = 5,
  kQp0 = 7,
  kQp1 = 8,
  kUmr = 12
};
enum class TimestampFormat : u8 { kFreeRunning = 0, kDefault = 1, kRealTime = 2 };
enum class RqType : u8 { kRegular = 0, kSrq = 1, kZeroSize = 3 };

inline constexpr u32 kPathArmed = 0;  // PmState
inline constexpr u32 kPathRearm = 1;
inline constexpr u32 kPathMigrated = 3;
inline constexpr u32 kAtomicModeStandard = 1;    // AtomicMode
inline constexpr u32 kAtomicMode8Bytes = 3;      // Later modes need longer operands.
inline constexpr u32 kScatterResponse32 = 0x01;  // CsRes
inline constexpr u32 kScatterResponse64 = 0x02;
inline constexpr u32 kScatterRequest32 = 0x11;  // CsReq
inline constexpr u32 kScatterRequest64 = 0x22;

// The bits of OptParamMask: the fields that a transition takes besides those it requires.
inline constexpr u32 kOptAlternatePath = 1 << 0;
inline constexpr u32 kOptRre = 1 << 1;
inline constexpr u32 kOptRae = 1 << 2;
inline constexpr u32 kOptRwe = 1 << 3;
inline constexpr u32 kOptPkeyIndex = 1 << 4;
inline constexpr u32 kOptQkey = 1 << 5;
inline constexpr u32 kOptRnrTimeout = 1 << 6;
inline constexpr u32 kOptPrimaryPath = 1 << 7;
inline constexpr u32 kOptSraMax = 1 << 8;
inline constexpr u32 kOptRraMax = 1 << 9;
inline constexpr u32 kOptPmState = 1 << 10;
inline constexpr u32 kOptRetryCount = 1 << 12;
inline constexpr u32 kOptRnrRetry = 1 << 13;
inline constexpr u32 kOptAckTimeout = 1 << 14;
inline constexpr u32 kOptPort = 1 << 16;
inline constexpr u32 kOptCounterSetId = 1 << 25;

struct Ads : Sized<0x2c> {
  using PkeyIndex = Field<0x10, 16>;
  using Grh = Field<0x28, 1>;
  using Mlid = Field<0x29, 7>;
  using Rlid = Field<0x30, 16>;
  using AckTimeout = Field<0x40, 5>;
  using SrcAddrIndex = Field<0x48, 8>;
  using StatRate = Field<0x54, 4>;
  using HopLimit = Field<0x58, 8>;
  using Tclass = Field<0x64, 8>;
  using FlowLabel = Field<0x6c, 20>;
  using RgidRip = Section<0x80, 0x80>;
  using Dscp = Field<0x10a, 6>;
  using UdpSport = Field<0x110, 16>;
  using EthPrio = Field<0x121, 3>;
  using Sl = Field<0x124, 4>;
  using VhcaPortNum = Field<0x128, 8>;
  using Rmac4732 = Field<0x130, 16>;
  using Rmac310 = Field<0x140, 32>;
};

struct Qpc : Sized<0xe8> {
  using State = Field<0x0, 4>;
  using St = Field<0x8, 8>;
  using PmState = Field<0x13, 2>;
  using WqSignature = Field<0x20, 1>;
  using BlockLbMc = Field<0x21, 1>;
  using LatencySensitive = Field<0x23, 1>;
  using Pd = Field<0x28, 24>;
  using Mtu = Field<0x40, 3>;
  using LogMsgMax = Field<0x43, 5>;
  using LogRqSize = Field<0x49, 4>;
  using LogRqStride = Field<0x4d, 3>;  // 16 << n bytes
  using NoSq = Field<0x50, 1>;
  using LogSqSize = Field<0x51, 4>;
  using TsFormat = Field<0x58, 2>;
  using Rlky = Field<0x5b, 1>;
  using CounterSetId = Field<0x60, 8>;
  using UarPage = Field<0x68, 24>;
  using UserIndex = Field<0x88, 24>;
  using LogPageSize = Field<0xa3, 5>;
  using RemoteQpn = Field<0xa8, 24>;
  using PrimaryAddressPath = Nested<Ads, 0xc0>;
  using SecondaryAddressPath = Nested<Ads, 0x220>;
  using LogAckReqFreq = Field<0x380, 4>;
  using LogSraMax = Field<0x388, 3>;
  using RetryCount = Field<0x38d, 3>;
  using RnrRetry = Field<0x390, 3>;
  using Fre = Field<0x394, 1>;
  using NextSendPsn = Field<0x3c8, 24>;
  using CqnSnd = Field<0x3e8, 24>;
  using DethSqpn = Field<0x408, 24>;
  using LogRraMax = Field<0x488, 3>;
  using AtomicMode = Field<0x48c, 4>;
  using Rre = Field<0x490, 1>;
  using Rwe = Field<0x491, 1>;
  using Rae = Field<0x492, 1>;
  using PageOffset = Field<0x494, 6>;
  using MinRnrNak = Field<0x4a3, 5>;
  using NextRcvPsn = Field<0x4a8, 24>;
  using Xrcd = Field<0x4c8, 24>;
  using CqnRcv = Field<0x4e8, 24>;
  using DbrAddr = Field<0x500, 64>;
  using QKey = Field<0x540, 32>;
  using RqType = Field<0x565, 3>;
  using SrqnRmpnXrqn = Field<0x568, 24>;
  using HwSqWqebbCounter = Field<0x5a0, 16>;
  using SwSqWqebbCounter = Field<0x5b0, 16>;
  using HwRqCounter = Field<0x5c0, 32>;
  using SwRqCounter = Field<0x5e0, 32>;
  using CsReq = Field<0x630, 8>;
  using CsRes = Field<0x638, 8>;
};

struct CreateQpOut : Sized<0x10> {
  using Qpn = Field<0x48, 24>;
};

struct CreateQpIn : Input<Opcode::kCreateQp, 0x110, CreateQpOut> {
  using Qpc = Nested<hw::Qpc, 0xc0>;
  using Pas = Section<0x880>;
};

struct DestroyQpIn : Input<Opcode::kDestroyQp, 0x10> {
  using Qpn = Field<0x48, 24>;
};

struct QueryQpOut : Sized<0x110> {
  using Qpc = Nested<hw::Qpc, 0xc0>;
};

struct QueryQpIn : Input<Opcode::kQueryQp, 0x10, QueryQpOut> {
  using Qpn = Field<0x48, 24>;
};

struct Rst2initQpIn : Input<Opcode::kRst2initQp, 0x110> {
  using Qpn = Field<0x48, 24>;
  using OptParamMask = Field<0x80, 32>;
  using Qpc = Nested<hw::Qpc, 0xc0>;
};

// The other transitions that carry a context have the same layout.
template <Opcode Transition>
struct TransitionIn : Rst2initQpIn {
  static constexpr Opcode kOpcode = Transition;
};
using Init2initQpIn = TransitionIn<Opcode::kInit2initQp>;
using Init2rtrQpIn = TransitionIn<Opcode::kInit2rtrQp>;
using Rtr2rtsQpIn = TransitionIn<Opcode::kRtr2rtsQp>;
using Rts2rtsQpIn = TransitionIn<Opcode::kRts2rtsQp>;
using Sqerr2rtsQpIn = TransitionIn<Opcode::kSqerr2rtsQp>;
using Rts2sqdQpIn = TransitionIn<Opcode::kRts2sqdQp>;
using Sqd2sqdQpIn = TransitionIn<Opcode::kSqd2sqdQp>;
using Sqd2rtsQpIn = TransitionIn<Opcode::kSqdRtsQp>;

// With this op_mod, RTS2SQD asks for an event. The value is our own, since Linux declares none.
inline constexpr u32 kAnnounceDrain = 1;

struct Qp2errIn : Input<Opcode::k2errQp, 0x10> {
  using Qpn = Field<0x48, 24>;
};

struct Qp2rstIn : Input<Opcode::k2rstQp, 0x10> {
  using Qpn = Field<0x48, 24>;
};

struct AttachToMcgIn : Input<Opcode::kAttachToMcg, 0x20> {
  using Qpn = Field<0x48, 24>;
  using MulticastGid = Section<0x80, 0x80>;
};

struct DetachFromMcgIn : Input<Opcode::kDetachFromMcg, 0x20> {
  using Qpn = Field<0x48, 24>;
  using MulticastGid = Section<0x80, 0x80>;
};

}  // namespace uhca::hw
