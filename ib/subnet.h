// The attributes of subnet management. Offsets count from the start of an SMP's data.
#pragma once

#include "base/field.h"

namespace uhca::ib {

inline constexpr u64 kDefaultGidPrefix = 0xfe80'0000'0000'0000;
// Under a subnet's prefix, this names the subnet administrator, wherever that runs.
inline constexpr u64 kAdministratorGuid = 0x0200'0000'0000'0002;
inline constexpr u16 kDefaultPkey = 0xffff;
inline constexpr u32 kUnicastLids = 0xc000;  // also the first multicast LID
inline constexpr size_t kPkeysPerBlock = 32;
inline constexpr size_t kGuidsPerBlock = 8;

enum class PortState : u8 { kDown = 1, kInit = 2, kArmed = 3, kActive = 4 };
enum class PhysicalState : u8 { kSleep = 1, kPolling = 2, kDisabled = 3, kLinkUp = 5 };

// The bits of PortInfo's CapabilityMask.
inline constexpr u32 kIsSm = 1U << 1;
inline constexpr u32 kHasTraps = 1U << 3;
inline constexpr u32 kHasSlMapping = 1U << 6;
inline constexpr u32 kHasSystemImageGuid = 1U << 11;
inline constexpr u32 kHasExtendedSpeeds = 1U << 14;
inline constexpr u32 kHasCapabilityMask2 = 1U << 15;
inline constexpr u32 kHasConnectionManager = 1U << 16;
inline constexpr u32 kHasCapabilityNotice = 1U << 22;
inline constexpr u32 kHasClientReregistration = 1U << 25;

constexpr u32 mtu_bytes(u32 code) { return 128U << code; }

struct NodeInfo {
  using BaseVersion = Field<0, 8>;
  using ClassVersion = Field<8, 8>;
  using NodeType = Field<16, 8>;
  using PortCount = Field<24, 8>;
  using SystemImageGuid = Field<32, 64>;
  using NodeGuid = Field<96, 64>;
  using PortGuid = Field<160, 64>;
  using PartitionCap = Field<224, 16>;
  using DeviceId = Field<240, 16>;
  using LocalPort = Field<288, 8>;
  using VendorId = Field<296, 24>;
};

// These bits of CapabilityMask2 announce the second fields of extended speeds, and XDR in them.
inline constexpr u16 kHasXdr = 0x1800;

struct PortInfo {
  using Mkey = Field<0, 64>;
  using GidPrefix = Field<64, 64>;
  using Lid = Field<128, 16>;
  using SmLid = Field<144, 16>;
  using CapabilityMask = Field<160, 32>;
  using MkeyLeasePeriod = Field<208, 16>;
  using LocalPort = Field<224, 8>;
  using WidthEnabled = Field<232, 8>;
  using WidthSupported = Field<240, 8>;
  using WidthActive = Field<248, 8>;
  using SpeedSupported = Field<256, 4>;
  using State = Field<260, 4>;
  using PhysicalState = Field<264, 4>;
  using LinkDownDefaultState = Field<268, 4>;
  using MkeyProtection = Field<272, 2>;
  using Lmc = Field<277, 3>;
  using SpeedActive = Field<280, 4>;
  using SpeedEnabled = Field<284, 4>;
  using NeighborMtu = Field<288, 4>;
  using SmSl = Field<292, 4>;
  using VlCap = Field<296, 4>;
  using VlHighLimit = Field<304, 8>;
  using VlArbitrationHighCap = Field<312, 8>;
  using VlArbitrationLowCap = Field<320, 8>;
  using InitTypeReply = Field<328, 4>;
  using MtuCap = Field<332, 4>;
  using VlStallCount = Field<336, 3>;
  using HoqLife = Field<339, 5>;
  using OperationalVls = Field<344, 4>;
  using EnforceInbound = Field<348, 1>;
  using EnforceOutbound = Field<349, 1>;
  using MkeyViolations = Field<352, 16>;
  using PkeyViolations = Field<368, 16>;
  using QkeyViolations = Field<384, 16>;
  using GuidCap = Field<400, 8>;
  using ClientReregister = Field<408, 1>;
  using SubnetTimeout = Field<411, 5>;
  using ResponseTime = Field<419, 5>;
  using LocalPhysicalErrors = Field<424, 4>;
  using OverrunErrors = Field<428, 4>;
  using ExtendedSpeed2Active = Field<449, 2>;  // The one speed of these three fields is XDR.
  using ExtendedSpeed2Supported = Field<451, 2>;
  using ExtendedSpeed2Enabled = Field<453, 3>;
  using CapabilityMask2 = Field<480, 16>;
  using ExtendedSpeedActive = Field<496, 4>;
  using ExtendedSpeedSupported = Field<500, 4>;
  using ExtendedSpeedEnabled = Field<507, 5>;
};

// Mellanox's attribute 0xff90. Its one speed is FDR10.
struct MellanoxPortInfo {
  using SpeedSupported = Field<56, 8>;
  using SpeedEnabled = Field<88, 8>;
  using SpeedActive = Field<120, 8>;
};

struct SwitchInfo {
  using LinearCap = Field<0, 16>;
  using MulticastCap = Field<32, 16>;
  using LinearTop = Field<48, 16>;
  using LifeTime = Field<88, 5>;
  using PortStateChange = Field<93, 1>;
  using PartitionEnforcementCap = Field<112, 16>;
  using CanEnforceInbound = Field<128, 1>;
  using CanEnforceOutbound = Field<129, 1>;
  using EnhancedPort0 = Field<132, 1>;
};

struct Notice {
  using IsGeneric = Field<0, 1>;
  using Type = Field<1, 7>;
  using ProducerType = Field<8, 24>;
  using TrapNumber = Field<32, 16>;
  using IssuerLid = Field<48, 16>;
  using Details = Section<80, 432>;
};

}  // namespace uhca::ib
