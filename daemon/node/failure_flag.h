// A word of shared memory by which clients learn, with no system call, that their device is dead.
#pragma once

#include <pthread.h>

#include <memory>

#include "base/fd.h"
#include "base/result.h"

namespace uhca::daemon {

// The word is that of a robust mutex which the daemon holds. So if the daemon is killed, the kernel
// sets FUTEX_OWNER_DIED in it; raise() sets the same bit.
class FailureFlag {
 public:
  static Result<std::unique_ptr<FailureFlag>> create();
  FailureFlag(const FailureFlag&) = delete;
  ~FailureFlag();  // raises it

  int page() const { return page_.get(); }  // the word is its first
  void raise();

 private:
  FailureFlag(Fd page, pthread_mutex_t* mutex) : page_(std::move(page)), mutex_(mutex) {}

  Fd page_;
  pthread_mutex_t* mutex_;
  bool raised_ = false;
};

}  // namespace uhca::daemon
