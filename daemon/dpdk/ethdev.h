// DPDK is a module that the daemon loads only when a fabric has cables to other machines.
#pragma once

#include <memory>
#include <string>

#include "base/result.h"
#include "model/network/remote/ethernet.h"

namespace uhca::daemon {

struct EthdevOptions {
  std::string device;  // DPDK's device arguments; empty for none
  std::string eal;     // in place of the default arguments for memory, if not empty
  u16 mtu = 1500;
};

// At most once in a process.
Result<std::unique_ptr<model::Ethernet>> open_ethdev(const EthdevOptions& options);

// The module's one symbol.
extern "C" [[gnu::visibility("default")]] void uhca_open_ethdev(
    const EthdevOptions& options, Result<std::unique_ptr<model::Ethernet>>& result);

}  // namespace uhca::daemon
