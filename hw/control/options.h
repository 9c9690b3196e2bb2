#pragma once

#include <functional>

#include "base/event_loop.h"

namespace uhca::hw {

// Sees each command with its reply. hw/trace/decode.h makes text of them.
using CommandTrace = std::function<void(ConstBytes in, ConstBytes out)>;

// Where firmware states a time-out of its own, that replaces ours during bring-up.
struct DeviceOptions {
  Duration boot_timeout = 120s;
  Duration queue_timeout = 120s;  // for firmware to accept the command queue
  Duration command_timeout = 60s;
  Duration reclaim_timeout = 5s;  // for the next page to come back after teardown
  Duration reset_timeout = 2s;
  Duration restart_timeout = 60s;  // for a reset before bring-up, which no client waits for
  Duration health_interval = 1s;
  CommandTrace trace;
};

}  // namespace uhca::hw
