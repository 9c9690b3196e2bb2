// Memory keys and device memory.
#pragma once

#include "hw/layout/command.h"

namespace uhca::hw {

// AccessMode10 holds the low two bits, and AccessMode42 the rest.
enum class AccessMode : u8 { kPhysical = 0, kMtt = 1, kKlm = 2, kKsm = 3, kMemic = 5 };

inline constexpr u64 kMttRead = 1 << 0;  // in a page's entry, from a UMR or with PgAccess
inline constexpr u64 kMttWrite = 1 << 1;

struct Mkc : Sized<0x40> {
  using Free = Field<0x1, 1>;
  using AccessMode42 = Field<0x3, 3>;
  using RelaxedOrderingWrite = Field<0xd, 1>;
  using UmrEn = Field<0x10, 1>;
  using A = Field<0x11, 1>;
  using Rw = Field<0x12, 1>;
  using Rr = Field<0x13, 1>;
  using Lw = Field<0x14, 1>;
  using Lr = Field<0x15, 1>;
  using AccessMode10 = Field<0x16, 2>;
  using Qpn = Field<0x20, 24>;
  using Mkey70 = Field<0x38, 8>;
  using Length64 = Field<0x60, 1>;
  using BsfEn = Field<0x61, 1>;
  using EnRinval = Field<0x67, 1>;
  using Pd = Field<0x68, 24>;
  using StartAddr = Field<0x80, 64>;
  using Len = Field<0xc0, 64>;
  using TranslationsOctwordSize = Field<0x1a0, 32>;
  using RelaxedOrderingRead = Field<0x1d9, 1>;
  using LogPageSize = Field<0x1db, 5>;  // of bytes, unlike a queue's
};

struct CreateMkeyOut : Sized<0x10> {
  using MkeyIndex = Field<0x48, 24>;
};

struct CreateMkeyIn : Input<Opcode::kCreateMkey, 0x110, CreateMkeyOut> {
  using PgAccess = Field<0x60, 1>;
  using MemoryKeyMkeyEntry = Nested<Mkc, 0x80>;
  using TranslationsOctwordActualSize = Field<0x300, 32>;
  using KlmPasMtt = Section<0x880>;
};

struct DestroyMkeyIn : Input<Opcode::kDestroyMkey, 0x10> {
  using MkeyIndex = Field<0x48, 24>;
};

struct QueryMkeyOut : Sized<0x130> {
  using MemoryKeyMkeyEntry = Nested<Mkc, 0x80>;
  using Bsf0Klm0PasMtt01 = Section<0x880, 0x80>;  // The list goes on for as long as the reply.
};

struct QueryMkeyIn : Input<Opcode::kQueryMkey, 0x10, QueryMkeyOut> {
  using MkeyIndex = Field<0x48, 24>;
};

// Addresses are offsets in BAR 0, and the alignment counts from 64 bytes.
struct AllocMemicOut : Sized<0x10> {
  using MemicStartAddr = Field<0x40, 64>;
};

struct AllocMemicIn : Input<Opcode::kAllocMemic, 0x20, AllocMemicOut> {
  using LogMemicAddrAlignment = Field<0x78, 8>;
  using RangeStartAddr = Field<0x80, 64>;
  using RangeSize = Field<0xc0, 32>;
  using MemicSize = Field<0xe0, 32>;
};

struct DeallocMemicIn : Input<Opcode::kDeallocMemic, 0x20> {
  using MemicStartAddr = Field<0x80, 64>;
  using MemicSize = Field<0xc0, 32>;
};

}  // namespace uhca::hw
