// Subnet managers and their tools reach a port through these two device files.
#pragma once

#include "daemon/server/server.h"
#include "device/hca.h"

namespace uhca::daemon {

Result<> open_umad(device::HcaPort port, Request& request);
Result<> open_issm(Server& server, device::HcaPort port, Request& request);

}  // namespace uhca::daemon
