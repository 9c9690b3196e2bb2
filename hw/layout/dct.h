// Targets of the dynamically connected transport (DC). Its initiators are QPs.
#pragma once

#include "hw/layout/command.h"

namespace uhca::hw {

enum class DctState : u8 { kActive = 0, kDraining = 1, kDrained = 2 };

struct Dctc : Sized<0x40> {
  using State = Field<0x4, 4>;
  using UserIndex = Field<0x28, 24>;
  using Cqn = Field<0x48, 24>;
  using CounterSetId = Field<0x60, 8>;
  using AtomicMode = Field<0x68, 4>;
  using Rre = Field<0x6c, 1>;
  using Rwe = Field<0x6d, 1>;
  using Rae = Field<0x6e, 1>;
  using CsRes = Field<0x88, 8>;
  using MinRnrNak = Field<0x93, 5>;
  using SrqnXrqn = Field<0xa8, 24>;
  using Pd = Field<0xc8, 24>;
  using Tclass = Field<0xe0, 8>;
  using FlowLabel = Field<0xec, 20>;
  using DcAccessKey = Field<0x100, 64>;
  using Mtu = Field<0x145, 3>;
  using Port = Field<0x148, 8>;
  using PkeyIndex = Field<0x150, 16>;
  using MyAddrIndex = Field<0x168, 8>;
  using HopLimit = Field<0x178, 8>;
  using DcAccessKeyViolationCount = Field<0x180, 32>;
  using EthPrio = Field<0x1b5, 3>;
};

struct CreateDctOut : Sized<0x10> {
  using Dctn = Field<0x48, 24>;
};
struct CreateDctIn : Input<Opcode::kCreateDct, 0x80, CreateDctOut> {
  using DctContextEntry = Nested<Dctc, 0x80>;
};

// A target must have drained before it is destroyed.
struct DrainDctIn : Input<Opcode::kDrainDct, 0x10> {
  using Dctn = Field<0x48, 24>;
};
struct DestroyDctIn : Input<Opcode::kDestroyDct, 0x10> {
  using Dctn = Field<0x48, 24>;
};

struct QueryDctOut : Sized<0x80> {
  using DctContextEntry = Nested<Dctc, 0x80>;
};
struct QueryDctIn : Input<Opcode::kQueryDct, 0x10, QueryDctOut> {
  using Dctn = Field<0x48, 24>;
};

struct DctEvents : Sized<0x1c> {
  using DctNumber = Field<0xc8, 24>;
};

}  // namespace uhca::hw
