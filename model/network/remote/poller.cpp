#include "model/network/remote/poller.h"

#include <sched.h>

namespace uhca::model {
namespace {

// Few poll-mode drivers have interrupts. So the daemon spins only just after a packet, and looks
// less often the longer the port has been quiet.
Duration pause_after(Duration quiet) {
  if (quiet < 200us) return {};
  return std::min<Duration>(quiet / 8, 4ms);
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
  const Duration pause = busy ? Duration{} : pause_after(Clock::now() - last_traffic_);
  // The programs that the packets are for may need this very core.
  if (!busy && pause == Duration{}) sched_yield();
  poll_after(pause);
}

}  // namespace uhca::model
