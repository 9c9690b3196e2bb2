#pragma once

#include "daemon/rdma_cm/stack.h"
#include "daemon/server/server.h"

namespace uhca::daemon {

// Opens /dev/infiniband/rdma_cm, which takes the kernel's commands as librdmacm writes them.
Result<> open_rdma_cm(Server& server, CmStack& stack, Request& request);

}  // namespace uhca::daemon
