// How long a daemon sleeps between looks at something that cannot wake it.
//
// A daemon that spins gets a CPU only when the scheduler's slice ends, if two programs spin on two.
// One that sleeps for a moment is let in at once. The pause grows with the silence, so work after a
// long one waits for a small share of it, and idle programs cost next to nothing.
#pragma once

#include <sys/prctl.h>

#include <algorithm>

#include "base/event_loop.h"

namespace uhca {

class PollPace {
 public:
  static constexpr Duration kShortestPause = 12us;

  explicit PollPace(Duration longest) : longest_(longest) {}
  PollPace(const PollPace&) = delete;
  ~PollPace() { stop(); }

  // This counts as work. Until the last pace stops, the thread has no timer slack, since the usual
  // one is several of the shortest pauses.
  void start() {
    if (!std::exchange(is_started_, true) && started_++ == 0) prctl(PR_SET_TIMERSLACK, 1);
    last_work_ = Clock::now();
  }
  void stop() {
    if (std::exchange(is_started_, false) && --started_ == 0) prctl(PR_SET_TIMERSLACK, 0);
  }

  Duration silence(Clock::time_point now) const { return now - last_work_; }

  // `worked` says whether there has been any work since the last pause.
  Duration next_pause(bool worked, Clock::time_point now) {
    if (worked) last_work_ = now;
    if (std::exchange(had_worked_, worked)) {
      allowance_ = std::clamp(allowance_ + (worked ? -kAllowanceStep / 10 : kAllowanceStep),
                              Duration{}, kMostAllowance);
    }
    return std::clamp(silence(now) / kSilencePerPause, kShortestPause + allowance_, longest_);
  }

 private:
  static constexpr int kSilencePerPause = 16;

  // Where timers are dear, as in some virtual machines, falling asleep and waking take up all of
  // the shortest pause, and the program on the daemon's CPU never runs. So an allowance is added,
  // which settles where about one look in ten that finds work is followed by one that finds none.
  static constexpr Duration kAllowanceStep = 500ns;
  static constexpr Duration kMostAllowance = 12us;

  static inline thread_local int started_ = 0;

  Duration longest_;
  bool is_started_ = false;
  Clock::time_point last_work_;
  bool had_worked_ = false;
  Duration allowance_{};
};

}  // namespace uhca
