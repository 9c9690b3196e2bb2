// The commands of RDMA netlink's device interface, which iproute2's `rdma` uses.
#pragma once

#include "daemon/fabric/node.h"
#include "daemon/netlink/message.h"
#include "daemon/server/server.h"

namespace uhca::netlink {

// The query must outlive the answer, which leaves the acknowledgement or the dump's end to the
// caller.
Result<Answer> start_answer(daemon::Server& server, daemon::Node& node, const Query& query);

}  // namespace uhca::netlink
