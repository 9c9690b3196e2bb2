// Baseboard management, class 0x05. docs/health.md has the source of each field. Those that are
// marked "ours" have no public layout, and are not the standard's.
#pragma once

#include "ib/mad.h"

namespace uhca::ib {

struct BaseboardMad {
  using Bkey = Field<192, 64>;
  using Data = Section<512, 1536>;
  // These are the modifiers of a Send.
  static constexpr u32 kRequest = 0;
  static constexpr u32 kResponse = 1;
};

enum class BaseboardAttribute : u16 {
  kClassPortInfo = UMAD_ATTR_CLASS_PORT_INFO,
  kBkeyInfo = 0x10,
  // The rest are commands.
  kWriteVpd = 0x20,
  kReadVpd,
  kResetBus,
  kSetModulePower,
  kGetModulePower,
  kSetUnitPower,
  kGetUnitPower,
  kSetControllerPower,
  kGetControllerPower,
  kSetModuleState,
  kSetAttention,
  kGetModuleStatus,
  kToBus,
  kToChassisEntity,
  kToModuleEntity,
  kOem,
};

// Whether a MAD is for a baseboard management agent, rather than for a manager.
constexpr bool is_for_baseboard(ConstBytes mad) {
  const u32 method = MadHeader::Method::get(mad);
  return MadHeader::Class::get(mad) == UMAD_CLASS_BM &&
         (method == UMAD_METHOD_TRAP_REPRESS ||
          (!is_response(mad) && method != UMAD_METHOD_TRAP && method != UMAD_METHOD_REPORT));
}

// The bits of ClassPortInfo's CapabilityMask.
inline constexpr u16 kSendsTraps = 0x0001;
inline constexpr u16 kHasManagementBus = 0x0100;

// This is the end of ClassPortInfo, which says where the class's traps go.
struct TrapDestination {
  using InClassPortInfo = Section<320, 256>;
  using Gid = Section<0, 128>;
  using TrafficClass = Field<128, 8>;
  using Sl = Field<136, 4>;
  using FlowLabel = Field<140, 20>;
  using Lid = Field<160, 16>;
  using Pkey = Field<176, 16>;
  using HopLimit = Field<192, 8>;
  using Qp = Field<200, 24>;
  using Qkey = Field<224, 32>;
};

struct BkeyInfo {
  using Bkey = Field<0, 64>;
  using Protected = Field<64, 1>;
  using LeasePeriod = Field<80, 16>;
  using Violations = Field<96, 16>;
};

// The data of a command, and of its response, whose first parameter is a CommandStatus.
struct BaseboardCommand {
  using Sequence = Field<0, 16>;
  using Source = Field<16, 8>;
  using ParameterCount = Field<24, 8>;
  using Parameters = Section<32>;
  static constexpr u8 kFromModule = 0xe0;
  static constexpr u8 kFromManager = 0xfe;
};

enum class CommandStatus : u8 {
  kOk = 0x00,
  kUnsupported = 0x04,
  kBadParameter = 0x05,
  kWriteProtected = 0x40,
  kNobodyAtAddress = 0x41,
  kNoSuchVpd = 0x44,
  kBadOffset = 0x45,
  kBadByteCount = 0x46,
};

// The parameters of ReadVPD and WriteVPD. VPD is vital product data.
struct VpdAccess {
  using Device = Field<0, 8>;
  using ByteCount = Field<8, 16>;
  using Offset = Field<24, 16>;
  static constexpr size_t kBytes = 5;  // The data follows.
  static constexpr u8 kModule = 0xa0;
  static constexpr u8 kChassis = 0xa8;
  static constexpr size_t kLongestRead = 39;  // These two limits are a Send's.
  static constexpr size_t kLongestWrite = 35;
};

inline constexpr u16 kBadBkeyTrap = 259;
inline constexpr u16 kBaseboardTrap = 260;

struct BadBkeyNotice {
  using Lid = Field<0, 16>;
  using Method = Field<16, 8>;
  using Attribute = Field<32, 16>;
  using Modifier = Field<48, 32>;
  using Qp = Field<88, 24>;
  using Bkey = Field<112, 64>;
  using Gid = Section<176, 128>;
};

struct BaseboardNotice {
  using DataLength = Field<0, 8>;
  using Type = Field<8, 8>;
  using TypeModifier = Field<16, 24>;
  using Data = Section<40>;
  static constexpr u8 kModuleOem = 1;
};

// All that follows is ours.

// OEM commands and traps name their vendor. This number has the bit that says that IEEE has given
// it to nobody.
inline constexpr u32 kOurVendorId = 0x02'5548;

enum class PowerControl : u8 { kOn, kOff, kCycle };

// GetModuleStatus answers with this. Each mask has a bit for each part that is in trouble.
struct ModuleStatus {
  static constexpr size_t kBytes = 5;
  using ShuttingDown = Field<6, 1>;
  using Led = Field<7, 1>;
  using HotSensors = Field<8, 8>;
  using FailedFans = Field<16, 8>;
  using FailedSupplies = Field<24, 8>;
};

// The high four bits of an address on the management bus. The low four count modules of that kind.
enum class ModuleKind : u8 { kFan = 0x4, kLed = 0x7, kSensor = 0x9, kSupply = 0xb };
enum class ModuleState : u8 { kOk, kAlarm, kAbsent };

// What a module on the bus says of itself. A sensor counts eighths of a degree Celsius, with a
// sign; a fan turns a minute; a supply watts; and the LED is 1 when it is lit.
struct ModuleRecord {
  static constexpr size_t kBytes = 6;
  using Kind = Field<0, 4>;
  using Index = Field<4, 4>;
  using State = Field<8, 8>;
  using Value = Field<16, 16>;
  using Limit = Field<32, 16>;
};

// The parameters of our one OEM command, to which the answer is our number and every ModuleRecord.
struct ListModules {
  static constexpr size_t kBytes = 3;
  using VendorId = Field<0, 24>;
};

}  // namespace uhca::ib
