// The commands of bring-up and teardown, and the objects that are only a number.
#pragma once

#include "hw/layout/command.h"

namespace uhca::hw {

struct EnableHcaIn : Input<Opcode::kEnableHca, 0x10> {
  using FunctionId = Field<0x50, 16>;
};

struct DisableHcaIn : Input<Opcode::kDisableHca, 0x10> {
  using FunctionId = Field<0x50, 16>;
};

struct QueryIssiOut : Sized<0x70> {
  using CurrentIssi = Field<0x50, 16>;
  using SupportedIssiDw0 = Field<0x360, 32>;
};

struct QueryIssiIn : Input<Opcode::kQueryIssi, 0x10, QueryIssiOut> {};

struct SetIssiIn : Input<Opcode::kSetIssi, 0x10> {
  using CurrentIssi = Field<0x50, 16>;
};

enum class PageStage : u16 { kBoot = 1, kInit = 2, kRegular = 3 };  // QUERY_PAGES's OpMod

struct QueryPagesOut : Sized<0x10> {
  using FunctionId = Field<0x50, 16>;
  using NumPages = Field<0x60, 32>;  // signed: firmware offers pages back if negative
};

struct QueryPagesIn : Input<Opcode::kQueryPages, 0x10, QueryPagesOut> {
  using OpMod = Field<0x30, 16>;
  using FunctionId = Field<0x50, 16>;
};

enum class PageAction : u16 { kCannotGive = 0, kGive = 1, kTake = 2 };  // MANAGE_PAGES's OpMod

struct ManagePagesOut : Sized<0x10> {
  using OutputNumEntries = Field<0x40, 32>;
  using Pas = Section<0x80>;
};

struct ManagePagesIn : Input<Opcode::kManagePages, 0x10, ManagePagesOut> {
  using OpMod = Field<0x30, 16>;
  using FunctionId = Field<0x50, 16>;
  using InputNumEntries = Field<0x60, 32>;
  using Pas = Section<0x80>;
};

struct InitHcaIn : Input<Opcode::kInitHca, 0x20> {};

struct TeardownHcaIn : Input<Opcode::kTeardownHca, 0x10> {
  using Profile = Field<0x50, 16>;  // 0 is a graceful close
};

struct SetDriverVersionIn : Input<Opcode::kSetDriverVersion, 0x50> {
  using DriverVersion = Section<0x80, 0x200>;
};

struct QueryAdapterParamBlock : Sized<0x100> {
  using IeeeVendorId = Field<0xc8, 24>;
  using VsdContdPsid = Section<0x780, 0x80>;
};

struct QueryAdapterOut : Sized<0x110> {
  using QueryAdapterStruct = Nested<QueryAdapterParamBlock, 0x80>;
};

struct QueryAdapterIn : Input<Opcode::kQueryAdapter, 0x10, QueryAdapterOut> {};

struct QuerySpecialContextsOut : Sized<0x20> {
  using DumpFillMkey = Field<0x40, 32>;
  using ResdLkey = Field<0x60, 32>;
  using NullMkey = Field<0x80, 32>;
};

struct QuerySpecialContextsIn
    : Input<Opcode::kQuerySpecialContexts, 0x10, QuerySpecialContextsOut> {};

struct NopIn : Input<Opcode::kNop, 0x10> {};

struct AllocUarOut : Sized<0x10> {
  using Uar = Field<0x48, 24>;
};

struct AllocUarIn : Input<Opcode::kAllocUar, 0x10, AllocUarOut> {};

struct DeallocUarIn : Input<Opcode::kDeallocUar, 0x10> {
  using Uar = Field<0x48, 24>;
};

struct AllocPdOut : Sized<0x10> {
  using Pd = Field<0x48, 24>;
};

struct AllocPdIn : Input<Opcode::kAllocPd, 0x10, AllocPdOut> {};

struct DeallocPdIn : Input<Opcode::kDeallocPd, 0x10> {
  using Pd = Field<0x48, 24>;
};

struct AllocXrcdOut : Sized<0x10> {
  using Xrcd = Field<0x48, 24>;
};

struct AllocXrcdIn : Input<Opcode::kAllocXrcd, 0x10, AllocXrcdOut> {};

struct DeallocXrcdIn : Input<Opcode::kDeallocXrcd, 0x10> {
  using Xrcd = Field<0x48, 24>;
};

// This asks whether the card's ports are bonded.
struct QueryLagOut : Sized<0x10> {};
struct QueryLagIn : Input<Opcode::kQueryLag, 0x10, QueryLagOut> {};

}  // namespace uhca::hw
