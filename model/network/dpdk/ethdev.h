// DPDK is a module that the daemon loads only when a fabric has cables that leave the machine.
#pragma once

#include <memory>
#include <string>

#include "base/result.h"
#include "model/network/remote/ethernet.h"

namespace uhca::model {

struct EthdevOptions {
  std::string device;  // These are DPDK's device arguments.
  std::string eal;     // Unless it is empty, this replaces the default arguments for memory.
  u16 mtu = 1500;
  bool is_promiscuous = false;
};

// Loads the module from uhca's library `directory`. A process can open only one port, once.
Result<std::unique_ptr<Ethernet>> open_ethdev(const std::string& directory,
                                              const EthdevOptions& options);

// This is the only symbol that the module exports.
extern "C" [[gnu::visibility("default")]] void uhca_open_ethdev(
    const EthdevOptions& options, Result<std::unique_ptr<Ethernet>>& result);

}  // namespace uhca::model
