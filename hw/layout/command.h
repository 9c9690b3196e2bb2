// What every firmware command shares. Structures and fields in this folder bear the names that
// Linux's mlx5_ifc.h gives them, and a test checks their offsets and widths against it.
#pragma once

#include "base/field.h"

namespace uhca::hw {

template <size_t Size>
struct Sized {
  static constexpr size_t kBytes = Size;
};

template <class Layout, unsigned Bit>
using Nested = Section<Bit, Layout::kBytes * 8>;

enum class Opcode : u16 {
  kQueryHcaCap = 0x100,
  kQueryAdapter = 0x101,
  kInitHca = 0x102,
  kTeardownHca = 0x103,
  kEnableHca = 0x104,
  kDisableHca = 0x105,
  kQueryPages = 0x107,
  kManagePages = 0x108,
  kSetHcaCap = 0x109,
  kQueryIssi = 0x10a,
  kSetIssi = 0x10b,
  kSetDriverVersion = 0x10d,
  kCreateMkey = 0x200,
  kQueryMkey = 0x201,
  kDestroyMkey = 0x202,
  kQuerySpecialContexts = 0x203,
  kPageFaultResume = 0x204,
  kAllocMemic = 0x205,
  kDeallocMemic = 0x206,
  kCreateEq = 0x301,
  kDestroyEq = 0x302,
  kCreateCq = 0x400,
  kDestroyCq = 0x401,
  kQueryCq = 0x402,
  kModifyCq = 0x403,
  kCreateQp = 0x500,
  kDestroyQp = 0x501,
  kRst2initQp = 0x502,
  kInit2rtrQp = 0x503,
  kRtr2rtsQp = 0x504,
  kRts2rtsQp = 0x505,
  kSqerr2rtsQp = 0x506,
  k2errQp = 0x507,
  kRts2sqdQp = 0x508,  // Only early versions of Linux declare this one and kSqd2sqdQp.
  k2rstQp = 0x50a,
  kQueryQp = 0x50b,
  kSqdRtsQp = 0x50c,
  kMadIfc = 0x50d,
  kInit2initQp = 0x50e,
  kSqd2sqdQp = 0x511,
  kCreateXrcSrq = 0x705,
  kDestroyXrcSrq = 0x706,
  kQueryXrcSrq = 0x707,
  kArmXrcSrq = 0x708,
  kCreateDct = 0x710,
  kDestroyDct = 0x711,
  kDrainDct = 0x712,
  kQueryDct = 0x713,
  kQueryVportState = 0x750,
  kQueryNicVportContext = 0x754,
  kModifyNicVportContext = 0x755,
  kSetRoceAddress = 0x761,
  kQueryHcaVportContext = 0x762,
  kModifyHcaVportContext = 0x763,
  kQueryHcaVportGid = 0x764,
  kQueryHcaVportPkey = 0x765,
  kQueryVportCounter = 0x770,
  kAllocQCounter = 0x771,
  kDeallocQCounter = 0x772,
  kQueryQCounter = 0x773,
  kAllocPd = 0x800,
  kDeallocPd = 0x801,
  kAllocUar = 0x802,
  kDeallocUar = 0x803,
  kAccessReg = 0x805,
  kAttachToMcg = 0x806,
  kDetachFromMcg = 0x807,
  kNop = 0x80d,
  kAllocXrcd = 0x80e,
  kDeallocXrcd = 0x80f,
  kAllocTransportDomain = 0x816,
  kDeallocTransportDomain = 0x817,
  kSetL2TableEntry = 0x829,
  kDeleteL2TableEntry = 0x82b,
  kQueryLag = 0x842,
  kCreateTir = 0x900,
  kModifyTir = 0x901,
  kDestroyTir = 0x902,
  kCreateSq = 0x904,
  kModifySq = 0x905,
  kDestroySq = 0x906,
  kQuerySq = 0x907,
  kCreateRq = 0x908,
  kModifyRq = 0x909,
  kDestroyRq = 0x90a,
  kQueryRq = 0x90b,
  kCreateRmp = 0x90c,
  kModifyRmp = 0x90d,
  kDestroyRmp = 0x90e,
  kQueryRmp = 0x90f,
  kCreateTis = 0x912,
  kModifyTis = 0x913,
  kDestroyTis = 0x914,
  kCreateRqt = 0x916,
  kModifyRqt = 0x917,
  kDestroyRqt = 0x918,
  kSetFlowTableRoot = 0x92f,
  kCreateFlowTable = 0x930,
  kDestroyFlowTable = 0x931,
  kCreateFlowGroup = 0x933,
  kDestroyFlowGroup = 0x934,
  kSetFlowTableEntry = 0x936,
  kDeleteFlowTableEntry = 0x938,
  kModifyFlowTable = 0x93c,
};

enum class Status : u8 {
  kOk = 0x00,
  kInternalError = 0x01,
  kBadOpcode = 0x02,
  kBadParameter = 0x03,
  kBadSystemState = 0x04,
  kBadResource = 0x05,
  kResourceBusy = 0x06,
  kLimitExceeded = 0x08,
  kBadResourceState = 0x09,
  kBadIndex = 0x0a,
  kNoResources = 0x0f,
  kBadQpState = 0x10,
  kBadPacket = 0x30,
  kBadSize = 0x40,
  kBadInputLength = 0x50,
  kBadOutputLength = 0x51,
};

struct MboxIn : Sized<0x10> {
  using Opcode = Field<0x0, 16>;
  using Uid = Field<0x10, 16>;
  using OpMod = Field<0x30, 16>;
};

// This marks a command that a program has written itself. The daemon checks it, and clears the
// mark.
inline constexpr u16 kProgramsUid = 1;

inline Opcode opcode_of(ConstBytes in) { return static_cast<Opcode>(MboxIn::Opcode::get(in)); }

struct MboxOut : Sized<0x10> {
  using Status = Field<0x0, 8>;
  using Syndrome = Field<0x20, 32>;
};

// A command's input has an opcode, a fixed part of `Size` bytes, and a layout for its reply.
template <Opcode Code, size_t Size, class Reply = MboxOut>
struct Input : Sized<Size> {
  static constexpr Opcode kOpcode = Code;
  using Out = Reply;
};

}  // namespace uhca::hw
