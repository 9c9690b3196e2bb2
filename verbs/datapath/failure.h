#pragma once

#include <linux/futex.h>

#include "base/types.h"

namespace uhca::verbs {

// The bit of Host::failure(). It is the one that the kernel sets in a robust futex whose owner has
// died, so a killed daemon raises it too.
inline constexpr u32 kDeviceFailed = FUTEX_OWNER_DIED;

}  // namespace uhca::verbs
