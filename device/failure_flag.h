// A word of shared memory by which clients learn, with no system call, that their device is dead.
#pragma once

#include <memory>

#include "base/death_flag.h"
#include "base/fd.h"
#include "base/result.h"

namespace uhca::device {

// The word is the first of a DeathFlag that the daemon holds.
class FailureFlag {
 public:
  static Result<std::unique_ptr<FailureFlag>> create();
  FailureFlag(const FailureFlag&) = delete;
  ~FailureFlag();  // raises it

  int page() const { return page_.get(); }  // the word is its first
  void raise() { flag_->raise(); }

 private:
  FailureFlag(Fd page, DeathFlag* flag) : page_(std::move(page)), flag_(flag) {}

  Fd page_;
  DeathFlag* flag_;
};

}  // namespace uhca::device
