// The one-line causes of recent failures, from the verbs, the driver and the model.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <deque>
#include <string>

#include "base/observers.h"

namespace uhca::daemon {

struct Explanation {
  std::chrono::system_clock::time_point time;
  std::string node;
  pid_t client = 0;  // zero if no one process is concerned
  std::string cause;

  // "host0[1234]: cause", with nothing in it that a terminal would act on.
  std::string line() const;
};

class Explanations {
 public:
  static constexpr size_t kKept = 256;
  static constexpr size_t kMaxCauseLength = 512;

  void record(std::string_view node, pid_t client, std::string_view cause);

  const std::deque<Explanation>& recent() const { return recent_; }  // oldest first
  Observers<const Explanation&>& observers() { return observers_; }

 private:
  std::deque<Explanation> recent_;
  Observers<const Explanation&> observers_;
};

}  // namespace uhca::daemon
