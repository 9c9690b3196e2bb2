// What a device can do, as QUERY_HCA_CAP reports it.
#pragma once

#include "hw/layout/command.h"

namespace uhca::hw {

enum class CapabilityType : u16 {
  kGeneral = 0,
  kEthernetOffloads = 1,
  kOdp = 2,
  kAtomic = 3,
  kRoce = 4,
  kFlowTable = 7,
  kEswitchFlowTable = 8,
  kEswitch = 9,
  kDeviceMemory = 15,
};
enum class CapabilityView : u16 { kMaximum = 0, kCurrent = 1 };

// The OpMod of QUERY_HCA_CAP; that of SET_HCA_CAP has no view.
constexpr u16 capability_op_mod(CapabilityType type,
                                CapabilityView view = CapabilityView::kMaximum) {
  return raw(type) << 1 | raw(view);
}

enum class PortType : u8 { kInfiniBand = 0, kEthernet = 1 };

// Which clocks can stamp a CQE. A QP names one of them in Qpc::TsFormat.
enum class Clocks : u8 { kFreeRunning = 0, kRealTime = 1, kBoth = 2 };

struct CmdHcaCap : Sized<0x100> {
  using Dtor = Field<0x22, 1>;
  using LogMaxSrqSz = Field<0x80, 8>;
  using LogMaxQpSz = Field<0x88, 8>;
  using LogMaxQp = Field<0x9b, 5>;
  using LogMaxSrq = Field<0xab, 5>;
  using LogMaxCqSz = Field<0xc8, 8>;
  using LogMaxCq = Field<0xdb, 5>;
  using LogMaxEqSz = Field<0xe0, 8>;
  using RelaxedOrderingWrite = Field<0xe8, 1>;
  using RelaxedOrderingReadPciEnabled = Field<0xe9, 1>;
  using RelaxedOrderingWriteUmr = Field<0xd0, 1>;
  using RelaxedOrderingReadUmr = Field<0xd1, 1>;
  using LogMaxMkey = Field<0xea, 6>;
  using DumpFillMkey = Field<0xf8, 1>;
  using LogMaxEq = Field<0xfc, 4>;
  using MaxIndirection = Field<0x100, 8>;
  using FixedBufferSize = Field<0x108, 1>;  // A key may be a list of equal parts of others.
  using LogMaxMrwSz = Field<0x109, 7>;
  using UmrExtendedTranslationOffset = Field<0x118, 1>;
  using NullMkey = Field<0x119, 1>;
  using LogMaxKlmListSize = Field<0x11a, 6>;
  using LogMaxRaReqDc = Field<0x12a, 6>;
  using LogMaxRaResDc = Field<0x13a, 6>;
  using LogMaxRaReqQp = Field<0x14a, 6>;
  using LogMaxRaResQp = Field<0x15a, 6>;
  using CacheLine128byte = Field<0x164, 1>;
  using Rts2rtsQpCountersSetId = Field<0x169, 1>;
  using GidTableSize = Field<0x170, 16>;  // 8 << n entries
  using OutOfSeqCnt = Field<0x180, 1>;
  using VportCounters = Field<0x181, 1>;
  using RetransmissionQCounters = Field<0x182, 1>;
  using ModifyRqCounterSetId = Field<0x184, 1>;
  using MaxQpCnt = Field<0x186, 10>;       // the number of sets of Q counters
  using PkeyTableSize = Field<0x190, 16>;  // 128 << n entries
  using VportGroupManager = Field<0x1a0, 1>;
  using IbVirt = Field<0x1a2, 1>;
  using NicFlowTable = Field<0x1a6, 1>;
  using EswitchManager = Field<0x1a7, 1>;
  using DeviceMemory = Field<0x1a8, 1>;
  using LocalCaAckDelay = Field<0x1ab, 5>;
  using EnhancedErrorQCounters = Field<0x1b1, 1>;
  using PortType = Field<0x1b6, 2>;
  using NumPorts = Field<0x1b8, 8>;
  using LogMaxMsg = Field<0x1c3, 5>;
  using StatRateSupport = Field<0x1e0, 16>;
  using CqeVersion = Field<0x1fc, 4>;
  using CompactAddressVector = Field<0x200, 1>;
  using UmrModifyEntitySizeDisabled = Field<0x207, 1>;
  using UmrModifyAtomicDisabled = Field<0x208, 1>;
  using UmrIndirectMkeyDisabled = Field<0x209, 1>;
  using CmdifChecksum = Field<0x210, 2>;
  using SctrDataCqe = Field<0x215, 1>;
  using Dct = Field<0x21a, 1>;
  using EthNetOffloads = Field<0x21c, 1>;
  using Roce = Field<0x21d, 1>;
  using Atomic = Field<0x21e, 1>;
  using CqOi = Field<0x220, 1>;
  using CqResize = Field<0x221, 1>;
  using CqModeration = Field<0x222, 1>;
  using Pg = Field<0x227, 1>;  // on-demand paging
  using BlockLbMc = Field<0x228, 1>;
  using Apm = Field<0x22e, 1>;
  using Imaicl = Field<0x231, 1>;
  using Qkv = Field<0x236, 1>;
  using Pkv = Field<0x237, 1>;
  using SetDethSqpn = Field<0x238, 1>;
  using Xrc = Field<0x23c, 1>;
  using Ud = Field<0x23d, 1>;
  using Uc = Field<0x23e, 1>;
  using Rc = Field<0x23f, 1>;
  using Uar4k = Field<0x240, 1>;
  using UarSz = Field<0x24a, 6>;
  using UmemUid0 = Field<0x252, 1>;
  using LogPgSz = Field<0x258, 8>;
  using Bf = Field<0x260, 1>;
  using DriverVersion = Field<0x261, 1>;
  using LogBfRegSize = Field<0x26b, 5>;
  using MaxWqeSzSq = Field<0x290, 16>;
  using MaxWqeSzRq = Field<0x2b0, 16>;
  using MaxWqeSzSqDc = Field<0x2d0, 16>;
  using MaxQpMcg = Field<0x2e7, 25>;
  using LogMaxMcg = Field<0x318, 8>;
  using LogMaxTransportDomain = Field<0x323, 5>;
  using RelaxedOrderingRead = Field<0x32a, 1>;
  using LogMaxPd = Field<0x32b, 5>;
  using LogMaxXrcd = Field<0x33b, 5>;
  using LogMaxRq = Field<0x363, 5>;
  using LogMaxSq = Field<0x36b, 5>;
  using LogMaxTir = Field<0x373, 5>;
  using LogMaxTis = Field<0x37b, 5>;
  using LogMaxRmp = Field<0x383, 5>;
  using LogMaxRqt = Field<0x38b, 5>;
  using LogMaxRqtSize = Field<0x393, 5>;
  using LogMaxWqSz = Field<0x3db, 5>;
  using DisableLocalLbUc = Field<0x3e1, 1>;
  using DisableLocalLbMc = Field<0x3e2, 1>;
  using LogMaxVlanList = Field<0x3eb, 5>;
  using LogMaxCurrentMcList = Field<0x3f3, 5>;
  using LogMaxCurrentUcList = Field<0x3fb, 5>;
  using SqTsFormat = Field<0x440, 2>;
  using RqTsFormat = Field<0x442, 2>;
  using LogMaxL2Table = Field<0x483, 5>;
  using LogUarPageSz = Field<0x490, 16>;
  using DeviceFrequencyMhz = Field<0x4c0, 32>;
  using DeviceFrequencyKhz = Field<0x4e0, 32>;
  using NumOfUarsPerPage = Field<0x520, 32>;
  using NumVhcaPorts = Field<0x610, 8>;
};

inline constexpr u32 kAtomicCompareSwap = 1 << 0;  // of AtomicOperations
inline constexpr u32 kAtomicFetchAdd = 1 << 1;
inline constexpr u32 kAtomicSize8Bytes = 1 << 3;  // of AtomicSizeQp

struct AtomicCaps : Sized<0x100> {
  using AtomicReq8BEndiannessMode = Field<0x40, 2>;  // 1 is host order
  using SupportedAtomicReq8BEndiannessMode1 = Field<0x46, 1>;
  using AtomicOperations = Field<0x90, 16>;
  using AtomicSizeQp = Field<0xb0, 16>;
  using AtomicSizeDc = Field<0xd0, 16>;
};

// These are the bits of RoceCap::L3Type, and of its RoceVersion.
inline constexpr u32 kRoceOverIpv4 = 1 << 1;
inline constexpr u32 kRoceOverIpv6 = 1 << 2;
inline constexpr u32 kHasRoceV1 = 1 << 0;
inline constexpr u32 kHasRoceV2 = 1 << 2;

struct RoceCap : Sized<0x100> {
  using SwRRoceSrcUdpPort = Field<0x4, 1>;
  using QpTsFormat = Field<0x1e, 2>;
  using L3Type = Field<0x8c, 4>;
  using RoceVersion = Field<0x98, 8>;
  using RRoceDestUdpPort = Field<0xb0, 16>;
  using RRoceMaxSrcUdpPort = Field<0xc0, 16>;
  using RRoceMinSrcUdpPort = Field<0xd0, 16>;
  using RoceAddressTableSize = Field<0xf0, 16>;
};

enum class InlineModeRule : u8 { kL2 = 0, kVportContext = 1, kNotRequired = 2 };  // WqeInlineMode

struct PerProtocolNetworkingOffloadCaps : Sized<0x100> {
  using CsumCap = Field<0x0, 1>;
  using VlanCap = Field<0x1, 1>;
  using WqeVlanInsert = Field<0x7, 1>;
  using SelfLbEnModifiable = Field<0x8, 1>;
  using MaxLsoCap = Field<0xb, 5>;
  using WqeInlineMode = Field<0x12, 2>;
  using RssIndTblCap = Field<0x14, 4>;
  using CqeChecksumFull = Field<0x23, 1>;
};

struct FlowTableFieldsSupported : Sized<0x10> {
  using OuterDmac = Field<0x0, 1>;
  using OuterSmac = Field<0x1, 1>;
  using OuterEtherType = Field<0x2, 1>;
  using OuterIpVersion = Field<0x3, 1>;
  using OuterFirstPrio = Field<0x4, 1>;
  using OuterFirstCfi = Field<0x5, 1>;
  using OuterFirstVid = Field<0x6, 1>;
  using OuterIpv4Ttl = Field<0x7, 1>;
  using OuterSip = Field<0xc, 1>;
  using OuterDip = Field<0xd, 1>;
  using OuterFrag = Field<0xe, 1>;
  using OuterIpProtocol = Field<0xf, 1>;
  using OuterIpEcn = Field<0x10, 1>;
  using OuterIpDscp = Field<0x11, 1>;
  using OuterUdpSport = Field<0x12, 1>;
  using OuterUdpDport = Field<0x13, 1>;
  using OuterTcpSport = Field<0x14, 1>;
  using OuterTcpDport = Field<0x15, 1>;
};

struct FlowTablePropLayout : Sized<0x40> {
  using FtSupport = Field<0x0, 1>;
  using FlowModifyEn = Field<0x3, 1>;
  using ModifyRoot = Field<0x4, 1>;
  using IdentifiedMissTableMode = Field<0x5, 1>;
  using FlowTableModify = Field<0x6, 1>;
  using IgnoreFlowLevel = Field<0x15, 1>;
  using LogMaxFtSize = Field<0x22, 6>;
  using MaxFtLevel = Field<0x38, 8>;
  using LogMaxFtNum = Field<0x78, 8>;
  using LogMaxDestination = Field<0x98, 8>;
  using FtFieldSupport = Nested<FlowTableFieldsSupported, 0x100>;
};

struct FlowTableNicCap : Sized<0x1000> {
  using NicRxMultiPathTirs = Field<0x0, 1>;
  using NicRxMultiPathTirsFts = Field<0x1, 1>;
  using FlowTablePropertiesNicReceive = Nested<FlowTablePropLayout, 0x200>;
};

struct DeviceMemCap : Sized<0x100> {
  using Memic = Field<0x0, 1>;
  using LogMinMemicAllocSize = Field<0x2b, 5>;
  using LogMaxMemicAddrAlignment = Field<0x38, 8>;
  using MemicBarStartAddr = Field<0x40, 64>;
  using MemicBarSize = Field<0x80, 32>;
  using MaxMemicSize = Field<0xa0, 32>;
};

struct QueryHcaCapOut : Sized<0x1010> {
  using Capability = Section<0x80, 0x8000>;
};

struct QueryHcaCapIn : Input<Opcode::kQueryHcaCap, 0x10, QueryHcaCapOut> {
  using OpMod = Field<0x30, 16>;
};

struct SetHcaCapIn : Input<Opcode::kSetHcaCap, 0x1010> {
  using OpMod = Field<0x30, 16>;
  using Capability = Section<0x80, 0x8000>;
};

}  // namespace uhca::hw
