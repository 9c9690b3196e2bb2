// What processes hold, as /proc and `uhca status` tell it.
#pragma once

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <map>
#include <string>
#include <thread>

#include "tests/support/peer.h"

namespace uhca::test {

// What follows `name` on its line of /proc/PID/status.
std::string status_field(pid_t pid, std::string_view name);

pid_t daemon_pid();

// Sends SIGSTOP, and returns once it has taken effect.
void stop(pid_t pid);

// Keeps a process stopped while this lives, but for three seconds at most.
class Pause {
 public:
  explicit Pause(pid_t pid) {
    stop(pid);
    guard_ = std::jthread([this, pid](const std::stop_token& token) {
      for (int left = 3000; left > 0 && !token.stop_requested(); --left) usleep(1000);
      over_ = true;
      kill(pid, SIGCONT);
    });
  }

  bool is_over() const { return over_; }

 private:
  std::atomic<bool> over_ = false;
  std::jthread guard_;
};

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

// Kills a peer once it has made objects and called meet(), and expects all of them to go.
void expect_nothing_left_by(void (*peer_main)(Channel&));

}  // namespace uhca::test
