#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "daemon/dpdk/ethdev.h"
#include "daemon/ip/address_book.h"
#include "model/card/card.h"
#include "model/network/topology/topology.h"

namespace uhca::daemon {

enum class SubnetManager : u8 { kOpenSm, kStatic, kNone };

struct Options {
  model::Topology topology;
  std::vector<std::string> cards;  // PCI addresses; with any, there is no software fabric
  SubnetManager manager = SubnetManager::kStatic;
  std::string device_name = "uhca0";
  std::optional<gid_t> group;  // whose members may connect
  std::vector<AddressEntry> addresses;
  model::Quirks quirks;
  EthdevOptions ethdev;  // for the cables to the topology's nodes that are elsewhere
};

}  // namespace uhca::daemon
