// Flow steering. A table has groups, each group has one mask, and its entries have the values.
#pragma once

#include "hw/layout/command.h"

namespace uhca::hw {

inline constexpr u8 kNicReceiveTable = 0;  // TableType

struct FteMatchSetLyr24 : Sized<0x40> {
  using Smac4716 = Field<0x0, 32>;
  using Ethertype = Field<0x30, 16>;
  using Dmac4716 = Field<0x40, 32>;
  using FirstPrio = Field<0x70, 3>;
  using FirstVid = Field<0x74, 12>;
  using IpProtocol = Field<0x80, 8>;
  using IpDscp = Field<0x88, 6>;
  using IpEcn = Field<0x8e, 2>;
  using CvlanTag = Field<0x90, 1>;
  using SvlanTag = Field<0x91, 1>;
  using Frag = Field<0x92, 1>;
  using IpVersion = Field<0x93, 4>;
  using TcpSport = Field<0xa0, 16>;
  using TcpDport = Field<0xb0, 16>;
  using TtlHoplimit = Field<0xd8, 8>;
  using UdpSport = Field<0xe0, 16>;
  using UdpDport = Field<0xf0, 16>;
  using SrcIpv4SrcIpv6 = Section<0x100, 0x80>;
  using DstIpv4DstIpv6 = Section<0x180, 0x80>;
};

struct FteMatchParam : Sized<0x200> {
  using OuterHeaders = Nested<FteMatchSetLyr24, 0x0>;
};

struct FlowTableContext : Sized<0x28> {
  using ReformatEn = Field<0x0, 1>;
  using DecapEn = Field<0x1, 1>;
  using TableMissAction = Field<0x4, 4>;  // 1 goes on to the table that TableMissId names
  using Level = Field<0x8, 8>;
  using LogSize = Field<0x18, 8>;
  using TableMissId = Field<0x28, 24>;
};

struct CreateFlowTableOut : Sized<0x10> {
  using TableId = Field<0x48, 24>;
};

struct CreateFlowTableIn : Input<Opcode::kCreateFlowTable, 0x40, CreateFlowTableOut> {
  using OtherVport = Field<0x40, 1>;
  using TableType = Field<0x80, 8>;
  using FlowTableContext = Nested<hw::FlowTableContext, 0xc0>;
};

struct ModifyFlowTableIn : Input<Opcode::kModifyFlowTable, 0x40> {
  using ModifyFieldSelect = Field<0x70, 16>;
  using TableType = Field<0x80, 8>;
  using TableId = Field<0xa8, 24>;
  using FlowTableContext = Nested<hw::FlowTableContext, 0xc0>;
};

struct DestroyFlowTableIn : Input<Opcode::kDestroyFlowTable, 0x40> {
  using TableType = Field<0x80, 8>;
  using TableId = Field<0xa8, 24>;
};

struct SetFlowTableRootIn : Input<Opcode::kSetFlowTableRoot, 0x40> {
  using OpMod = Field<0x30, 16>;
  using TableType = Field<0x80, 8>;
  using TableId = Field<0xa8, 24>;
  using UnderlayQpn = Field<0xc8, 24>;
};

inline constexpr u8 kMatchOuterHeaders = 1 << 0;  // MatchCriteriaEnable

struct CreateFlowGroupOut : Sized<0x10> {
  using GroupId = Field<0x48, 24>;
};

struct CreateFlowGroupIn : Input<Opcode::kCreateFlowGroup, 0x400, CreateFlowGroupOut> {
  using TableType = Field<0x80, 8>;
  using TableId = Field<0xa8, 24>;
  using StartFlowIndex = Field<0xe0, 32>;
  using EndFlowIndex = Field<0x120, 32>;
  using MatchCriteriaEnable = Field<0x1f8, 8>;
  using MatchCriteria = Nested<FteMatchParam, 0x200>;
};

struct DestroyFlowGroupIn : Input<Opcode::kDestroyFlowGroup, 0x40> {
  using TableType = Field<0x80, 8>;
  using TableId = Field<0xa8, 24>;
  using GroupId = Field<0xc0, 32>;
};

// These are the bits of FlowContext::Action.
inline constexpr u32 kFlowDrop = 1 << 1;
inline constexpr u32 kFlowForward = 1 << 2;

enum class FlowDestination : u8 { kTable = 1, kTir = 2 };

struct DestFormatStruct : Sized<0x8> {
  using DestinationType = Field<0x0, 8>;
  using DestinationId = Field<0x8, 24>;
};

// The destinations follow it.
struct FlowContext : Sized<0x300> {
  using GroupId = Field<0x20, 32>;
  using FlowTag = Field<0x48, 24>;
  using Action = Field<0x70, 16>;
  using DestinationListSize = Field<0x88, 24>;
  using FlowCounterListSize = Field<0xa8, 24>;
  using MatchValue = Nested<FteMatchParam, 0x200>;
};

struct SetFteIn : Input<Opcode::kSetFlowTableEntry, 0x340> {
  using OpMod = Field<0x30, 16>;
  using TableType = Field<0x80, 8>;
  using TableId = Field<0xa8, 24>;
  using IgnoreFlowLevel = Field<0xc0, 1>;
  using ModifyEnableMask = Field<0xd8, 8>;
  using FlowIndex = Field<0x100, 32>;
  using FlowContext = Nested<hw::FlowContext, 0x200>;
};

// These are the bits of ModifyEnableMask, which counts if OpMod is 1.
inline constexpr u32 kModifyFlowAction = 1 << 0;
inline constexpr u32 kModifyFlowTag = 1 << 1;
inline constexpr u32 kModifyFlowDestinations = 1 << 2;

struct DeleteFteIn : Input<Opcode::kDeleteFlowTableEntry, 0x40> {
  using TableType = Field<0x80, 8>;
  using TableId = Field<0xa8, 24>;
  using FlowIndex = Field<0x100, 32>;
};

}  // namespace uhca::hw
