#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "daemon/cm/address_book.h"
#include "daemon/dpdk/ethdev.h"
#include "model/card/card.h"
#include "model/fabric/topology/topology.h"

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
