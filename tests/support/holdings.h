// What processes hold, as /proc and `uhca status` tell it.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "base/types.h"

namespace uhca::test {

// What follows `name` on its line of /proc/PID/status.
std::string status_field(pid_t pid, std::string_view name);

// Sends SIGSTOP, and returns once it has taken effect.
void stop(pid_t pid);

struct DaemonHoldings {
  u64 descriptors = 0;
  u64 heap_kib = 0;
  u64 shared_kib = 0;  // in the arena, which has every client's queues and shared pages too

  bool operator==(const DaemonHoldings&) const = default;
};

// Once the daemon has finished with the clients that have gone.
DaemonHoldings settled_holdings();

// Each device's objects, by the daemon's records and by firmware's, under names such as "host0
// qps".
std::map<std::string, u64> count_objects();

}  // namespace uhca::test
