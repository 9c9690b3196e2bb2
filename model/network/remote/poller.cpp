#include "model/network/remote/poller.h"

#include <sched.h>

#include <fstream>

namespace uhca::model {
namespace {

constexpr Duration kLongestSpin = 200us;
constexpr Duration kCheckInterval = 20ms;

// Says whether this machine could run one more thread than it does.
bool has_idle_cpu() {
  std::ifstream file("/proc/loadavg");
  std::string average;
  int running = 0;
  cpu_set_t allowed;
  return file >> average >> average >> average >> running &&
         sched_getaffinity(0, sizeof allowed, &allowed) == 0 && running < CPU_COUNT(&allowed);
}

}  // namespace

void Poller::poll_after(Duration delay) {
  if (poll_is_due_) return;
  poll_is_due_ = delay == Duration{};
  polling_ = loop_.after(delay, [this] { poll(); });
}

void Poller::poll() {
  poll_is_due_ = false;
  const bool busy = ethernet_.poll(receive_);
  if (!poll_is_due_) poll_after(busy ? Duration{} : choose_pause());
}

// Few poll-mode drivers have interrupts. The daemon spins just after a packet, but only on a CPU
// that the programs which the packets are for do not need.
Duration Poller::choose_pause() {
  const Clock::time_point now = Clock::now();
  const Duration pause = pace_.next_pause(std::exchange(has_traffic_, false), now);
  if (pace_.silence(now) > kLongestSpin) return pause;
  if (now >= next_check_) {
    has_cpu_to_spare_ = has_idle_cpu();
    next_check_ = now + kCheckInterval;
  }
  return has_cpu_to_spare_ ? Duration{} : pause;
}

}  // namespace uhca::model
