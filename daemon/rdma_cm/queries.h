// These answer librdmacm's queries about an identifier, in the kernel's structures.
#pragma once

#include "daemon/rdma_cm/identifier.h"

namespace uhca::daemon {

rdma_ucm_query_route_resp describe_route(const Identifier& identifier);

// `option` is RDMA_USER_CM_QUERY_*.
Result<std::vector<u8>> describe(const Identifier& identifier, u32 option);

}  // namespace uhca::daemon
