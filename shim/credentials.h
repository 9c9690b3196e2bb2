// Linux lets a process write to an rdma_cm channel only with the very credentials that opened it.
// A child of fork has a copy, and setuid and its kin make a new one even if no number changes.
#pragma once

#include "base/types.h"

namespace uhca::shim {

// Differs from every earlier result in this process and its ancestors, once Linux would have
// given the process new credentials.
u64 credentials_version();

}  // namespace uhca::shim
