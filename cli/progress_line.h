// A ProgressLine tells a terminal what a start is waiting for, once the wait has become noticeable.
// A child process draws it, so the seconds go on while this process is busy, and this process stays
// free of threads, which it must be to fork a daemon or enter a namespace.
#pragma once

#include <string_view>

#include "base/child.h"

namespace uhca::cli {

class ProgressLine {
 public:
  // The seconds are counted from `start`.
  ProgressLine(Clock::time_point start, std::string_view text);
  ProgressLine(const ProgressLine&) = delete;
  ~ProgressLine();  // The line is erased by the time that this returns.

  void show(std::string_view text) const;

 private:
  Fd texts_;
  pid_t painter_ = 0;
};

}  // namespace uhca::cli
