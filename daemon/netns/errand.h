// A process cannot come back from a user namespace. So the daemon sends a child to open what it
// needs in other namespaces, and the child hands the descriptors over and ends.
#pragma once

#include <functional>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace uhca::daemon {

Failure out_of_descriptors();

// Runs `errand` in a child, and returns the `count` files that it opens, or its error.
Result<std::vector<Fd>> open_in_child(size_t count,
                                      const std::function<Result<std::vector<Fd>>()>& errand);

}  // namespace uhca::daemon
