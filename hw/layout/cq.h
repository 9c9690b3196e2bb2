#pragma once

#include "hw/layout/command.h"

namespace uhca::hw {

// In every context, LogPageSize counts from 4 KiB and PageOffset is in 64ths of a page.
struct Cqc : Sized<0x40> {
  using Status = Field<0x0, 4>;
  using CqeSz = Field<0x8, 3>;  // 64 << n bytes
  using Cc = Field<0xb, 1>;
  using Oi = Field<0xe, 1>;
  using CqPeriodMode = Field<0xf, 2>;
  using CqeCompEn = Field<0x11, 1>;
  using PageOffset = Field<0x54, 6>;
  using LogCqSize = Field<0x63, 5>;
  using UarPage = Field<0x68, 24>;
  using CqPeriod = Field<0x84, 12>;
  using CqMaxCount = Field<0x90, 16>;
  using CEqnOrApuElement = Field<0xa0, 32>;
  using LogPageSize = Field<0xc3, 5>;
  using ProducerCounter = Field<0x168, 24>;
  using DbrAddr = Field<0x1c0, 64>;
};

struct CreateCqOut : Sized<0x10> {
  using Cqn = Field<0x48, 24>;
};

struct CreateCqIn : Input<Opcode::kCreateCq, 0x110, CreateCqOut> {
  using CqContext = Nested<Cqc, 0x80>;
  using Pas = Section<0x880>;
};

struct DestroyCqIn : Input<Opcode::kDestroyCq, 0x10> {
  using Cqn = Field<0x48, 24>;
};

struct QueryCqOut : Sized<0x110> {
  using CqContext = Nested<Cqc, 0x80>;
};

struct QueryCqIn : Input<Opcode::kQueryCq, 0x10, QueryCqOut> {
  using Cqn = Field<0x48, 24>;
};

enum class CqChange : u16 { kModerate = 0, kResize = 1 };  // MODIFY_CQ's OpMod

// The bits of the field select, for kModerate and then for kResize.
inline constexpr u32 kSelectCqPeriod = 1 << 0;
inline constexpr u32 kSelectCqMaxCount = 1 << 1;
inline constexpr u32 kSelectCqLogSize = 1 << 0;
inline constexpr u32 kSelectCqPageOffset = 1 << 1;
inline constexpr u32 kSelectCqLogPageSize = 1 << 2;

struct ModifyCqIn : Input<Opcode::kModifyCq, 0x110> {
  using OpMod = Field<0x30, 16>;
  using Cqn = Field<0x48, 24>;
  using ModifyFieldSelectResizeFieldSelect = Field<0x60, 32>;
  using CqContext = Nested<Cqc, 0x80>;
  using Pas = Section<0x880>;
};

}  // namespace uhca::hw
