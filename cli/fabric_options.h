// The options that say what fabric to start, which several subcommands share.
#pragma once

#include "cli/strict_options.h"
#include "daemon/fabric/options.h"

namespace uhca::cli {

struct FabricOptions {
  std::string topology;
  std::string manager;
  std::string device_name;
  std::string group;
  std::string addresses;
  std::string quirks;
  bool namespaces = false;
  std::vector<std::string> cards;  // only `up` declares this and the rest
  std::string local;
  std::string dpdk;
  std::string dpdk_eal;
  std::string dpdk_mtu;
  StrictOptions strict;

  void declare(Parser& parser);
  bool any_given() const { return *this != FabricOptions{}; }

  // Reads the topology and checks the rest.
  Result<daemon::Options> resolve() const;

  bool operator==(const FabricOptions&) const = default;
};

}  // namespace uhca::cli
