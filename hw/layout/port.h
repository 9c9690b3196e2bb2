// Ports: management datagrams for firmware, virtual ports, counters and registers.
#pragma once

#include "hw/layout/command.h"

namespace uhca::hw {

inline constexpr u16 kMadIgnoreMkey = 1 << 0;  // the bits of MAD_IFC's OpMod
inline constexpr u16 kMadIgnoreBkey = 1 << 1;

struct MadIfcOut : Sized<0x110> {
  using ResponseMadPacket = Section<0x80, 0x800>;
};

struct MadIfcIn : Input<Opcode::kMadIfc, 0x110, MadIfcOut> {
  using OpMod = Field<0x30, 16>;
  using RemoteLid = Field<0x40, 16>;
  using Port = Field<0x58, 8>;
  using Mad = Section<0x80, 0x800>;
};

struct HcaVportContext : Sized<0x200> {
  using FieldSelect = Field<0x0, 32>;
  using HasSmi = Field<0x101, 1>;
  using GrhRequired = Field<0x103, 1>;
  using PortPhysicalState = Field<0x110, 4>;
  using PortState = Field<0x118, 4>;
  using VportState = Field<0x11c, 4>;
  using SystemImageGuid = Field<0x140, 64>;
  using PortGuid = Field<0x180, 64>;
  using NodeGuid = Field<0x1c0, 64>;
  using CapMask1 = Field<0x200, 32>;
  using CapMask1FieldSelect = Field<0x220, 32>;
  using CapMask2 = Field<0x240, 32>;
  using Lid = Field<0x300, 16>;
  using InitTypeReply = Field<0x314, 4>;
  using Lmc = Field<0x318, 3>;
  using SubnetTimeout = Field<0x31b, 5>;
  using SmLid = Field<0x320, 16>;
  using SmSl = Field<0x330, 4>;
  using QkeyViolationCounter = Field<0x340, 16>;
  using PkeyViolationCounter = Field<0x350, 16>;
};

struct QueryHcaVportContextOut : Sized<0x210> {
  using HcaVportContext = Nested<hw::HcaVportContext, 0x80>;
};

struct QueryHcaVportContextIn
    : Input<Opcode::kQueryHcaVportContext, 0x10, QueryHcaVportContextOut> {
  using OtherVport = Field<0x40, 1>;
  using PortNum = Field<0x4c, 4>;
};

struct ModifyHcaVportContextIn : Input<Opcode::kModifyHcaVportContext, 0x210> {
  using OtherVport = Field<0x40, 1>;
  using PortNum = Field<0x4c, 4>;
  using HcaVportContext = Nested<hw::HcaVportContext, 0x80>;
};

// An index of 0xffff asks for the whole table. The entries follow the output.
struct QueryHcaVportGidOut : Sized<0x10> {
  using GidsNum = Field<0x60, 16>;
  using Gid = Section<0x80>;
};

struct QueryHcaVportGidIn : Input<Opcode::kQueryHcaVportGid, 0x10, QueryHcaVportGidOut> {
  using OtherVport = Field<0x40, 1>;
  using PortNum = Field<0x4c, 4>;
  using GidIndex = Field<0x70, 16>;
};

// Each entry has 32 bits, with the P_Key in the low 16.
struct QueryHcaVportPkeyOut : Sized<0x10> {
  using Pkey = Section<0x80>;
};

struct QueryHcaVportPkeyIn : Input<Opcode::kQueryHcaVportPkey, 0x10, QueryHcaVportPkeyOut> {
  using OtherVport = Field<0x40, 1>;
  using PortNum = Field<0x4c, 4>;
  using PkeyIndex = Field<0x70, 16>;
};

struct TrafficCounter : Sized<0x10> {
  using Packets = Field<0x0, 64>;
  using Octets = Field<0x40, 64>;
};

struct QueryVportCounterOut : Sized<0x210> {
  using ReceivedIbUnicast = Nested<TrafficCounter, 0x180>;
  using TransmittedIbUnicast = Nested<TrafficCounter, 0x200>;
  using ReceivedIbMulticast = Nested<TrafficCounter, 0x280>;
  using TransmittedIbMulticast = Nested<TrafficCounter, 0x300>;
  using ReceivedEthBroadcast = Nested<TrafficCounter, 0x380>;
  using TransmittedEthBroadcast = Nested<TrafficCounter, 0x400>;
  using ReceivedEthUnicast = Nested<TrafficCounter, 0x480>;
  using TransmittedEthUnicast = Nested<TrafficCounter, 0x500>;
  using ReceivedEthMulticast = Nested<TrafficCounter, 0x580>;
  using TransmittedEthMulticast = Nested<TrafficCounter, 0x600>;
};

struct QueryVportCounterIn : Input<Opcode::kQueryVportCounter, 0x20, QueryVportCounterOut> {
  using OtherVport = Field<0x40, 1>;
  using PortNum = Field<0x4c, 4>;
  using Clear = Field<0xc0, 1>;
};

enum class RegisterAccess : u16 { kWrite = 0, kRead = 1 };  // ACCESS_REG's OpMod
enum class RegisterId : u16 {
  kPcap = 0x5001,
  kPmtu = 0x5003,
  kPtys = 0x5004,
  kPaos = 0x5006,
  kPfcc = 0x5007,
  kPpcnt = 0x5008,
  kPvlc = 0x500f,
  kNodeDescription = 0x6001,
  kHostEndianness = 0x7004,
  kMtmp = 0x900a,
  kDtor = 0xc00e,
};

struct AccessRegisterOut : Sized<0x10> {
  using RegisterData = Section<0x80>;
};

struct AccessRegisterIn : Input<Opcode::kAccessReg, 0x10, AccessRegisterOut> {
  using OpMod = Field<0x30, 16>;
  using RegisterId = Field<0x50, 16>;
  using RegisterData = Section<0x80>;
};

struct PcapReg : Sized<0x14> {
  using LocalPort = Field<0x8, 8>;
  using PortCapabilityMask = Section<0x20, 0x80>;  // PortInfo's is the first word
};

struct PmtuReg : Sized<0x10> {
  using LocalPort = Field<0x8, 8>;
  using MaxMtu = Field<0x20, 16>;
  using AdminMtu = Field<0x40, 16>;
  using OperMtu = Field<0x60, 16>;
};

struct PtysReg : Sized<0x40> {
  using LocalPort = Field<0x8, 8>;
  using ProtoMask = Field<0x1d, 3>;
  using ExtEthProtoCapability = Field<0x40, 32>;
  using EthProtoCapability = Field<0x60, 32>;
  using ExtEthProtoAdmin = Field<0xa0, 32>;
  using EthProtoAdmin = Field<0xc0, 32>;
  using ExtEthProtoOper = Field<0x100, 32>;
  using EthProtoOper = Field<0x120, 32>;
  using IbLinkWidthOper = Field<0x140, 16>;
  using IbProtoOper = Field<0x150, 16>;
};

struct PvlcReg : Sized<0x10> {
  using LocalPort = Field<0x8, 8>;
  using VlHwCap = Field<0x3c, 4>;
};

inline constexpr u32 kInfiniBandPortCounters = 0x20;  // PpcntReg::Grp

struct IbPortCntrsGrpDataLayout : Sized<0x28> {
  using SymbolErrorCounter = Field<0x0, 16>;
  using LinkErrorRecoveryCounter = Field<0x10, 8>;
  using LinkDownedCounter = Field<0x18, 8>;
  using PortRcvErrors = Field<0x20, 16>;
  using PortRcvRemotePhysicalErrors = Field<0x30, 16>;
  using PortRcvSwitchRelayErrors = Field<0x40, 16>;
  using PortXmitDiscards = Field<0x50, 16>;
  using PortXmitConstraintErrors = Field<0x60, 8>;
  using PortRcvConstraintErrors = Field<0x68, 8>;
  using LinkOverrunErrors = Field<0x78, 8>;
  using Vl15Dropped = Field<0x90, 16>;
  using PortXmitWait = Field<0x120, 32>;
};

// These are the groups of an Ethernet port. Each counter has 64 bits, and starts at its high word.
enum class EthernetCounters : u8 {
  kIeee8023 = 0x0,
  kRfc2863 = 0x1,
  kRfc2819 = 0x2,
  kPerPriority = 0x10,
  kPhysicalLayer = 0x12,
};

struct Eth8023CntrsGrpDataLayout : Sized<0xf8> {
  using AFramesTransmittedOkHigh = Field<0x0, 32>;
  using AFramesReceivedOkHigh = Field<0x40, 32>;
  using AFrameCheckSequenceErrorsHigh = Field<0x80, 32>;
  using AOctetsTransmittedOkHigh = Field<0x100, 32>;
  using AOctetsReceivedOkHigh = Field<0x140, 32>;
  using AMulticastFramesXmittedOkHigh = Field<0x180, 32>;
  using ABroadcastFramesXmittedOkHigh = Field<0x1c0, 32>;
  using AMulticastFramesReceivedOkHigh = Field<0x200, 32>;
  using ABroadcastFramesReceivedOkHigh = Field<0x240, 32>;
};

struct Eth2863CntrsGrpDataLayout : Sized<0xf8> {
  using IfOutDiscardsHigh = Field<0x1c0, 32>;
};

struct PhysLayerCntrs : Sized<0xf8> {
  using LinkDownEvents = Field<0x600, 32>;
};

struct PfccReg : Sized<0x20> {};

struct PpcntReg : Sized<0x100> {
  using LocalPort = Field<0x8, 8>;
  using Grp = Field<0x1a, 6>;
  using Clr = Field<0x20, 1>;
  using CounterSet = Section<0x40, 0x7c0>;
};

inline constexpr size_t kNodeDescriptionBytes = 64;
inline constexpr size_t kHostEndiannessBytes = 16;  // the first is 0x80 on a big-endian host

struct DefaultTimeout : Sized<0x4> {
  using ToMultiplier = Field<0x0, 3>;  // The unit is a millisecond, second, minute or hour.
  using ToValue = Field<0xc, 20>;
};

struct DtorReg : Sized<0x40> {
  using PcieToggleTo = Nested<DefaultTimeout, 0x20>;
  using HealthPollTo = Nested<DefaultTimeout, 0xa0>;
  using FullCrdumpTo = Nested<DefaultTimeout, 0xc0>;
  using FwResetTo = Nested<DefaultTimeout, 0xe0>;
  using FlushOnErrTo = Nested<DefaultTimeout, 0x100>;
  using PciSyncUpdateTo = Nested<DefaultTimeout, 0x120>;
  using TearDownTo = Nested<DefaultTimeout, 0x140>;
  using FsmReactivateTo = Nested<DefaultTimeout, 0x160>;
  using ReclaimPagesTo = Nested<DefaultTimeout, 0x180>;
  using ReclaimVfsPagesTo = Nested<DefaultTimeout, 0x1a0>;
};

struct MtmpReg : Sized<0x20> {
  using SensorIndex = Field<0x14, 12>;  // 0 is the chip's own
  using Temperature = Field<0x30, 16>;  // signed, in eighths of a degree Celsius
};

}  // namespace uhca::hw
