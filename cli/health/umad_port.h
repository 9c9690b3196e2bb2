// A port of the daemon's MAD layer, reached as stock programs reach it, through a umad session. Its
// agents only make requests.
#pragma once

#include "ipc/client/channel.h"
#include "mad/port/agent.h"

namespace uhca::cli {

Result<std::unique_ptr<mad::Port>> open_umad_port(EventLoop& loop, ipc::Channel channel,
                                                  ipc::DeviceAddress address);

}  // namespace uhca::cli
