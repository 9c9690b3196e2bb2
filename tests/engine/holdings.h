// What processes hold, as /proc tells it.
#pragma once

#include <sys/types.h>

#include <string>

#include "base/types.h"

namespace uhca::test {

// What follows `name` on its line of /proc/PID/status.
std::string status_field(pid_t pid, std::string_view name);

struct DaemonHoldings {
  u64 descriptors = 0;
  u64 heap_kib = 0;
  u64 shared_kib = 0;  // in the arena, which has every client's queues and shared pages too

  bool operator==(const DaemonHoldings&) const = default;
};

// Once the daemon has finished with the clients that have gone.
DaemonHoldings settled_holdings();

}  // namespace uhca::test
