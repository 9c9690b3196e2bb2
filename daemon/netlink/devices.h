// What RDMA netlink says of an adapter, its ports and their counters.
#pragma once

#include "daemon/netlink/message.h"
#include "daemon/sysfs/sysfs.h"
#include "device/hca.h"

namespace uhca::netlink {

// These follow the device's index and name, and the port's number, in a message.
void put_device(Message& message, device::Hca& hca);
Result<> put_port(Message& message, device::Hca& hca, u8 port);
void put_interface(Message& message, const daemon::Sysfs::Interface& interface);
Result<> put_counter_values(Message& message, device::Hca& hca, u8 port);
Result<> put_counter_indexes(Message& message, device::Hca& hca, u8 port);

}  // namespace uhca::netlink
