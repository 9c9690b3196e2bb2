// Mellanox's own MADs: vendor class 0x0a, and the registers that tools read in band.
// docs/health.md has the source of each layout.
#pragma once

#include <cstdint>

#include "ib/mad.h"

namespace uhca::ib {

inline constexpr u8 kMellanoxClass = 0x0a;

// The attributes of that class. The last two are also those of SMPs.
inline constexpr u16 kGeneralInfoAttribute = 0x17;
inline constexpr u16 kConfigSpaceAttribute = 0x50;
inline constexpr u16 kCounterGroupInfoAttribute = 0x90;
inline constexpr u16 kCounterGroupsAttribute = 0x91;
inline constexpr u16 kConfigSpaceSmpAttribute = 0xff50;
inline constexpr u16 kRegisterAttribute = 0xff52;

struct MellanoxMad {
  using Data = Section<256, 1792>;  // A key of 64 bits comes before it.
};

// GeneralInfo and the register MGIR both begin so.
struct GeneralInfo {
  using HardwareRevision = Field<0x0, 16>;
  using DeviceId = Field<0x10, 16>;
  using PortCount = Field<0x28, 8>;
  using ChipId = Field<0x50, 16>;
  using Uptime = Field<0xe0, 32>;
  using ShortMajor = Field<0x108, 8>;
  using ShortMinor = Field<0x110, 8>;
  using ShortPatch = Field<0x118, 8>;
  using Psid = Section<0x180, 128>;
  using Major = Field<0x220, 32>;
  using Minor = Field<0x240, 32>;
  using Patch = Field<0x260, 32>;
  using HasRegisters = Field<0x40b, 1>;  // MGIR lacks this one.
};

// The modifier of ConfigSpaceAccess.
struct ConfigSpaceModifier {
  using AddressHigh = Field<0, 8>;
  using Mode = Field<8, 2>;
  using Count = Field<10, 6>;
  using AddressLow = Field<16, 16>;
  static constexpr u32 kConsecutiveWords = 0;
  static constexpr u32 kRecords = 2;
};

struct ConfigSpaceRecord {
  static constexpr size_t kBytes = 12;
  using Address = Field<0, 32>;
  using Data = Field<32, 32>;
  using Mask = Field<64, 32>;
};

struct CounterGroupInfo {
  using GroupCount = Field<24, 8>;
  using FirstChoices = Field<32, 32>;
  using SecondChoices = Field<64, 32>;
};

struct CounterGroups {
  using First = Field<56, 8>;
  using Second = Field<88, 8>;
};

// The data of kRegisterAttribute: an operation's TLV, and then a register's. Lengths count words.
struct RegisterAccess {
  using Type = Field<0, 5>;
  using Length = Field<5, 11>;
  using Status = Field<17, 7>;
  using Register = Field<32, 16>;
  using IsResponse = Field<48, 1>;
  using Method = Field<49, 7>;
  using Class = Field<56, 8>;
  using ContentsType = Field<128, 5>;
  using ContentsLength = Field<133, 11>;
  using Contents = Section<160>;
  static constexpr u32 kOperationType = 1;
  static constexpr u32 kOperationLength = 4;
  static constexpr u32 kContentsType = 3;
  static constexpr u32 kRead = 1;
  static constexpr u32 kWrite = 2;
};

enum class RegisterStatus : u8 {
  kOk = 0,
  kUnknownTlv = 3,
  kNoSuchRegister = 4,
  kBadClass = 5,
  kBadMethod = 6,
  kBadParameter = 7,
};

// Temperatures count eighths of a degree Celsius.
using Temperature = std::int16_t;
constexpr Temperature degrees(int celsius) { return static_cast<Temperature>(celsius * 8); }
constexpr double in_celsius(Temperature temperature) { return temperature / 8.0; }

// The fans that there are.
struct Mfcr {
  static constexpr u16 kId = 0x9001;
  static constexpr size_t kBytes = 8;
  using Fans = Field<0x20, 16>;
};

// A fan's speed.
struct Mfsm {
  static constexpr u16 kId = 0x9003;
  static constexpr size_t kBytes = 8;
  using Fan = Field<0x4, 4>;
  using Rpm = Field<0x30, 16>;
};

// A fan's limits.
struct Mfsl {
  static constexpr u16 kId = 0x9004;
  static constexpr size_t kBytes = 12;
  using Fan = Field<0x4, 4>;
  using LeastRpm = Field<0x30, 16>;
  using MostRpm = Field<0x50, 16>;
};

// The fans that are out of range.
struct Fore {
  static constexpr u16 kId = 0x9007;
  static constexpr size_t kBytes = 12;
  using SlowFans = Field<0x0, 16>;
  using FastFans = Field<0x20, 16>;
};

// The temperature sensors that there are.
struct Mtcap {
  static constexpr u16 kId = 0x9009;
  static constexpr size_t kBytes = 16;
  using SensorCount = Field<0x19, 7>;
  using ChipSensorCount = Field<0x39, 7>;
  using Sensors = Field<0x40, 64>;
};

// A temperature sensor.
struct Mtmp {
  static constexpr u16 kId = 0x900a;
  static constexpr size_t kBytes = 32;
  using Sensor = Field<0x0c, 20>;  // Its high bits name a line card, of which we have none.
  using Now = Field<0x30, 16>;
  using KeepsHighest = Field<0x40, 1>;
  using ResetHighest = Field<0x41, 1>;
  using Highest = Field<0x50, 16>;
  using HighThreshold = Field<0x70, 16>;
  using LowThreshold = Field<0x90, 16>;
  using Name = Section<0xc0, 64>;
};

// The sensors that are too hot.
struct Mtwe {
  static constexpr u16 kId = 0x900b;
  static constexpr size_t kBytes = 16;
  using HotSensors = Field<0x40, 64>;
};

// The two power supplies. Mellanox does not publish these fields, and ibswinfo has guessed them.
struct Msps {
  static constexpr u16 kId = 0x900d;
  static constexpr size_t kBytes = 160;
  static constexpr size_t kSupplyBytes = 80;
  using Presence = Field<0x0, 4>;
  using Output = Field<0x18, 4>;
  using Fan = Field<0x3c, 4>;
  using HasWatts = Field<0x40, 1>;
  using Watts = Field<0x50, 16>;
  using SerialNumber = Section<0x80, 96>;
  using PartNumber = Section<0x180, 128>;
  static constexpr u32 kPresent = 5;
  static constexpr u32 kOutputGood = 1;
  static constexpr u32 kFanGood = 2;
};

// Its fields are GeneralInfo's.
struct Mgir {
  static constexpr u16 kId = 0x9020;
  static constexpr size_t kBytes = 160;
};

// The labels of the whole system.
struct Msgi {
  static constexpr u16 kId = 0x9021;
  static constexpr size_t kBytes = 128;
  using SerialNumber = Section<0x0, 192>;
  using PartNumber = Section<0x100, 160>;
  using Revision = Section<0x1c0, 32>;
  using ProductName = Section<0x200, 512>;
};

// The LED that helps someone find the node. Both times count seconds.
struct Mlcr {
  static constexpr u16 kId = 0x902b;
  static constexpr size_t kBytes = 12;
  using Duration = Field<0x30, 16>;
  using Remaining = Field<0x50, 16>;
  static constexpr u32 kForever = 0xffff;
};

}  // namespace uhca::ib
