// The daemon keeps the one-line causes of recent failures in the verbs, the driver and the model.
#pragma once

#include <fmt/core.h>
#include <sys/types.h>

#include <chrono>
#include <deque>
#include <string>

#include "base/observers.h"
#include "base/text.h"

namespace uhca::daemon {

struct Explanation {
  std::chrono::system_clock::time_point time;
  std::string node;
  pid_t client = 0;  // It is zero if the failure concerns no single process.
  std::string cause;

  // Returns "host0[1234]: cause", with no control character that a terminal would act on.
  std::string line() const {
    return printable(client != 0 ? fmt::format("{}[{}]: {}", node, client, cause)
                                 : fmt::format("{}: {}", node, cause));
  }
};

class Explanations {
 public:
  static constexpr size_t kKept = 256;
  static constexpr size_t kMaxCauseLength = 512;

  void record(std::string_view node, pid_t client, std::string_view cause) {
    if (recent_.size() == kKept) recent_.pop_front();
    recent_.push_back({std::chrono::system_clock::now(), std::string(node), client,
                       std::string(cause.substr(0, kMaxCauseLength))});
    observers_.notify(recent_.back());
  }

  const std::deque<Explanation>& recent() const { return recent_; }  // The oldest is first.
  Observers<const Explanation&>& observers() { return observers_; }

 private:
  std::deque<Explanation> recent_;
  Observers<const Explanation&> observers_;
};

}  // namespace uhca::daemon
