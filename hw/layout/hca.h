// The commands of bring-up and teardown, and the objects that are only a number.
#pragma once

#include "hw/layout/command.h"

namespace uhca::hw {

struct EnableHcaIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kEnableHca;
  using Out = MboxOut;
  using FunctionId = Field<0x50, 16>;
};

struct DisableHcaIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kDisableHca;
  using Out = MboxOut;
  using FunctionId = Field<0x50, 16>;
};

struct QueryIssiOut {
  static constexpr size_t kBytes = 0x70;
  using CurrentIssi = Field<0x50, 16>;
  using SupportedIssiDw0 = Field<0x360, 32>;
};

struct QueryIssiIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kQueryIssi;
  using Out = QueryIssiOut;
};

struct SetIssiIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kSetIssi;
  using Out = MboxOut;
  using CurrentIssi = Field<0x50, 16>;
};

enum class PageStage : u16 { kBoot = 1, kInit = 2, kRegular = 3 };  // QUERY_PAGES's OpMod

struct QueryPagesOut {
  static constexpr size_t kBytes = 0x10;
  using FunctionId = Field<0x50, 16>;
  using NumPages = Field<0x60, 32>;  // signed: firmware offers pages back if negative
};

struct QueryPagesIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kQueryPages;
  using Out = QueryPagesOut;
  using OpMod = Field<0x30, 16>;
  using FunctionId = Field<0x50, 16>;
};

enum class PageAction : u16 { kCannotGive = 0, kGive = 1, kTake = 2 };  // MANAGE_PAGES's OpMod

struct ManagePagesOut {
  static constexpr size_t kBytes = 0x10;
  using OutputNumEntries = Field<0x40, 32>;
  using Pas = Section<0x80>;
};

struct ManagePagesIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kManagePages;
  using Out = ManagePagesOut;
  using OpMod = Field<0x30, 16>;
  using FunctionId = Field<0x50, 16>;
  using InputNumEntries = Field<0x60, 32>;
  using Pas = Section<0x80>;
};

struct InitHcaIn {
  static constexpr size_t kBytes = 0x20;
  static constexpr Opcode kOpcode = Opcode::kInitHca;
  using Out = MboxOut;
};

struct TeardownHcaIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kTeardownHca;
  using Out = MboxOut;
  using Profile = Field<0x50, 16>;  // 0 is a graceful close
};

struct SetDriverVersionIn {
  static constexpr size_t kBytes = 0x50;
  static constexpr Opcode kOpcode = Opcode::kSetDriverVersion;
  using Out = MboxOut;
  using DriverVersion = Section<0x80, 0x200>;
};

struct QueryAdapterParamBlock {
  static constexpr size_t kBytes = 0x100;
  using IeeeVendorId = Field<0xc8, 24>;
  using VsdContdPsid = Section<0x780, 0x80>;
};

struct QueryAdapterOut {
  static constexpr size_t kBytes = 0x110;
  using QueryAdapterStruct = Nested<QueryAdapterParamBlock, 0x80>;
};

struct QueryAdapterIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kQueryAdapter;
  using Out = QueryAdapterOut;
};

struct QuerySpecialContextsOut {
  static constexpr size_t kBytes = 0x20;
  using DumpFillMkey = Field<0x40, 32>;
  using ResdLkey = Field<0x60, 32>;
  using NullMkey = Field<0x80, 32>;
};

struct QuerySpecialContextsIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kQuerySpecialContexts;
  using Out = QuerySpecialContextsOut;
};

struct NopIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kNop;
  using Out = MboxOut;
};

struct AllocUarOut {
  static constexpr size_t kBytes = 0x10;
  using Uar = Field<0x48, 24>;
};

struct AllocUarIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kAllocUar;
  using Out = AllocUarOut;
};

struct DeallocUarIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kDeallocUar;
  using Out = MboxOut;
  using Uar = Field<0x48, 24>;
};

struct AllocPdOut {
  static constexpr size_t kBytes = 0x10;
  using Pd = Field<0x48, 24>;
};

struct AllocPdIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kAllocPd;
  using Out = AllocPdOut;
};

struct DeallocPdIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kDeallocPd;
  using Out = MboxOut;
  using Pd = Field<0x48, 24>;
};

struct AllocXrcdOut {
  static constexpr size_t kBytes = 0x10;
  using Xrcd = Field<0x48, 24>;
};

struct AllocXrcdIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kAllocXrcd;
  using Out = AllocXrcdOut;
};

struct DeallocXrcdIn {
  static constexpr size_t kBytes = 0x10;
  static constexpr Opcode kOpcode = Opcode::kDeallocXrcd;
  using Out = MboxOut;
  using Xrcd = Field<0x48, 24>;
};

}  // namespace uhca::hw
