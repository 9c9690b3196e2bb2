// What RDMA netlink calls resources: an adapter's PDs, CQs, QPs, rdma_cm identifiers, memory
// regions, contexts and SRQs.
#pragma once

#include "daemon/netlink/inventory.h"
#include "daemon/netlink/message.h"

namespace uhca::netlink {

// One of a node's adapters. Its index is the N of uverbsN.
struct Adapter {
  // Starts a message about the adapter.
  Message message(const Query& query) const {
    Message about(query);
    about.put<u32>(RDMA_NLDEV_ATTR_DEV_INDEX, index);
    about.put(RDMA_NLDEV_ATTR_DEV_NAME, hca.name());
    return about;
  }

  daemon::Server& server;
  daemon::Node& node;
  device::Hca& hca;
  u32 index;
};

// Says how many resources of each kind there are.
void put_summary(Message& message, const Adapter& adapter);

// Answers a dump with all the resources of the command's kind, and any other query with the one
// that it names. Unless `port` is zero, only those on that port count. The query must outlive the
// answer. It fails if the command is not about resources.
Result<Answer> list_resources(const Query& query, u32 command, const Adapter& adapter, u8 port);

}  // namespace uhca::netlink
