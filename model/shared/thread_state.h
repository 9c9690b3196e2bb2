#pragma once

#include <sys/types.h>

#include "base/types.h"

namespace uhca::model {

enum class ThreadState : u8 {
  kBusy,     // It is running, or is asleep in the middle of a system call's copy.
  kAsleep,   // It waits for something, and will go on.
  kHalted,   // It is stopped or dead.
  kUnknown,  // The caller has no /proc of its PID namespace, or no descriptor to read it with.
};

ThreadState state_of(pid_t process, pid_t thread);

}  // namespace uhca::model
