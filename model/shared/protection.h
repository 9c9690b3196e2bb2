// What another process's mappings allow, for the daemon.
#pragma once

#include <sys/types.h>

#include "base/types.h"

namespace uhca::model {

// Returns zero if the process could itself read or write all of the range, EFAULT if it could not,
// ESRCH if it has gone, and EPERM if /proc does not tell.
int check_protection(pid_t process, u64 address, u64 size, bool write);

}  // namespace uhca::model
