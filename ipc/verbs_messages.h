#pragma once

#include "hw/bus.h"
#include "hw/device_info.h"
#include "verbs/host.h"

namespace uhca::ipc {

struct VerbsGrant {
  hw::DeviceInfo info;
  hw::BusKind bus{};
  u64 id = 0;
};

struct Subscription {
  verbs::ObjectId object;
  u64 cookie = 0;
  // Bit n sends hw::EventType n to the channel, and then no event goes elsewhere.
  u64 raw_events = 0;
};

struct XrcTarget {
  u32 xrcd = 0;
  QpNumber qp{};
};

}  // namespace uhca::ipc
