// ib0 and ib1 in the answers of route netlink, which is how `ip` and some language runtimes list
// interfaces.
#pragma once

#include <sys/socket.h>

#include "base/types.h"

namespace uhca::shim {

// Looks at a message on its way to the kernel. True if the shim has answered it alone.
bool intercept_netlink_request(int fd, ConstBytes request);

// Delivers the shim's part of an answer, which comes before the kernel's. False if there is none.
bool deliver_netlink_answer(int fd, msghdr& message, int flags, ssize_t& result);

}  // namespace uhca::shim
