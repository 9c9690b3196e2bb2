// What surrounds a node's chip: sensors, fans, power supplies and the LED, and what the agents that
// manage them remember. A node has no Baseboard of its own until something here changes.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/event_loop.h"
#include "ib/baseboard.h"
#include "ib/mellanox.h"

namespace uhca::model {

using FirmwareVersion = std::array<u16, 3>;
inline constexpr FirmwareVersion kConnectX5Firmware{16, 35, 1000};
inline constexpr std::string_view kBoardId = "UHCA_MODEL";

// A sensor is hot above `high`, which a manager may change. Above `critical` the node loses its
// power.
struct SensorKind {
  std::string_view setting;  // `uhca node set` calls it this.
  std::string_view name;     // MTMP calls it this.
  ib::Temperature usual;
  ib::Temperature high;
  ib::Temperature critical;
};

inline constexpr std::array<SensorKind, 2> kSensorKinds{{
    {"temperature", "asic", ib::degrees(45), ib::degrees(90), ib::degrees(110)},
    {"ambient", "ambient", ib::degrees(25), ib::degrees(45), ib::degrees(70)},
}};

inline constexpr size_t kSwitchFans = 6;
inline constexpr size_t kHostFans = 2;
inline constexpr u16 kUsualRpm = 8000;
inline constexpr u16 kLeastRpm = 2000;
inline constexpr u16 kMostRpm = 30'000;
inline constexpr size_t kSupplies = 2;
inline constexpr size_t kUserVpdBytes = 128;

// Each mask has a bit for each part that is in trouble.
struct Alarms {
  u8 sensors = 0;
  u8 fans = 0;
  u8 supplies = 0;

  bool operator==(const Alarms&) const = default;
};

// Why a node cannot have power.
enum class Outage : u8 { kHeat, kSupplies };

// A node loses all this with its power.
struct BaseboardMemory {
  u64 bkey = 0;
  bool bkey_protected = false;
  u16 bkey_lease_seconds = 0;
  u16 bkey_violations = 0;
  std::optional<Clock::time_point> bkey_lease_end;

  std::array<u8, ib::TrapDestination::InClassPortInfo::kWidth / 8> trap_destination{};
  u8 trap_port = 0;  // The destination was set through this port, and traps leave by it.
  Alarms reported;

  std::array<ib::Temperature, 2> thresholds{kSensorKinds[0].high, kSensorKinds[1].high};
  std::array<ib::Temperature, 2> highest{INT16_MIN, INT16_MIN};  // It leaves out the present.
  Clock::time_point led_until;

  std::map<u32, u32> config_space;  // It has the words that are not zero.
  Clock::time_point semaphore_until;
  std::map<u8, std::array<u8, 2>> counter_groups;  // The key is the port.
};

struct Baseboard {
  std::array<ib::Temperature, 2> temperatures{kSensorKinds[0].usual, kSensorKinds[1].usual};
  std::array<u16, kSwitchFans> fans{kUsualRpm, kUsualRpm, kUsualRpm,
                                    kUsualRpm, kUsualRpm, kUsualRpm};
  std::array<ib::ModuleState, kSupplies> supplies{};
  std::array<std::array<u8, kUserVpdBytes>, 2> user_vpd{};  // The module's, and the chassis's.
  std::optional<FirmwareVersion> firmware;                  // A host's card has said so.
  std::optional<Clock::time_point> powered_at;              // It is empty until a restart.
  std::optional<Outage> shut_down_by;                       // It holds until the power is back.
  BaseboardMemory memory;

  bool is_hot(size_t sensor) const { return temperatures[sensor] > memory.thresholds[sensor]; }
  bool is_critical(size_t sensor) const {
    return temperatures[sensor] > kSensorKinds[sensor].critical;
  }
  bool is_lit() const {
    return memory.led_until != Clock::time_point{} && memory.led_until > Clock::now();
  }

  Alarms alarms() const;
  std::optional<Outage> outage() const;

  void set_temperature(size_t sensor, ib::Temperature temperature);
  void light(bool on) { memory.led_until = on ? Clock::time_point::max() : Clock::time_point{}; }
};

extern const Baseboard kUntouchedBaseboard;

}  // namespace uhca::model
