#pragma once

#include "daemon/fabric/fabric.h"

namespace uhca::daemon {

// Makes the request's connection a NETLINK_RDMA socket of the node. Each kNetlinkSend brings a
// datagram of queries. The answers go back on the connection as bare netlink messages, one in each
// datagram, and no faster than the program reads them.
Result<> open_netlink(Fabric& fabric, Node& node, Request& request);

}  // namespace uhca::daemon
