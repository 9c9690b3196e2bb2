// A program that makes its own system calls, as Go programs do, is beyond the shim. It can be shown
// the node's devices by a mount namespace in which /sys/class/infiniband is the node's.
#pragma once

#include "cli/fabric_handle.h"

namespace uhca::cli {

// A program can notice a namespace, so only one that is beyond the shim and mentions
// class/infiniband, in its file or its arguments, gets one unasked.
bool needs_sys_mount(const std::vector<std::string>& program);

// Moves this process, which must have one thread, into such a namespace. Where that is forbidden,
// the process stays as it was.
Result<> mount_sys(const FabricHandle& fabric, u32 node);

}  // namespace uhca::cli
