// The options that say what fabric to start, which several subcommands share.
#pragma once

#include "cli/ip_options.h"
#include "cli/strict_options.h"
#include "daemon/fabric/options.h"

namespace uhca::cli {

struct FabricOptions {
  std::string topology;
  std::string link_layer;
  bool keep_lids = false;
  std::string manager;
  std::vector<std::string> sm_nodes;
  std::string sm_config;
  std::string device_name;
  std::string group;
  IpOptions ip;
  std::string quirks;
  std::vector<std::string> disks;
  bool namespaces = false;
  std::vector<std::string> cards;  // only `up` declares this and the rest
  std::string local;
  std::string dpdk;
  std::string dpdk_eal;
  std::string dpdk_mtu;
  StrictOptions strict;

  void declare(Parser& parser);
  bool any_given() const { return *this != FabricOptions{}; }

  // Reads the topology and checks the rest. `warn` hears of what will not be as the files say.
  Result<daemon::Options> resolve(const software::Explain& warn) const;

  bool operator==(const FabricOptions&) const = default;
};

}  // namespace uhca::cli
