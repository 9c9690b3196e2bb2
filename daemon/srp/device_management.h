// The device management class (0x06), by which initiators find an I/O unit's controllers and the
// service that each one offers.
#pragma once

#include <string>

#include "daemon/srp/information_units.h"

namespace uhca::daemon::srp {

inline constexpr u8 kDeviceManagementVersion = 1;
inline constexpr size_t kMostControllers = 255;  // IOUnitInfo counts them in one byte.
inline constexpr u8 kReadDepth = 16;  // A channel has at most this many RDMA READs unanswered.

struct UnitDescription {
  // A controller's GUID is also the ID of its service. Slots count from 1.
  u64 controller_guid(size_t slot) const;
  PortId target_port(size_t slot) const;

  Guid node_guid{};
  u32 vendor = 0;
  u32 device = 0;
  std::vector<std::string> controllers;  // Each has a name, for people to read.
};

// Turns a request of 256 bytes into its response.
void answer_device_management(const UnitDescription& unit, Bytes mad);

}  // namespace uhca::daemon::srp
