// The options that give the ports their addresses, and an Ethernet port the rest of its settings.
#pragma once

#include "cli/command.h"
#include "daemon/fabric/options.h"
#include "daemon/ip/address_book.h"

namespace uhca::cli {

struct IpOptions {
  std::string file;
  std::vector<std::string> addresses;
  std::vector<std::string> gateways;
  std::string vlan;
  std::string mtu;

  void declare(Parser& parser);
  Result<std::vector<daemon::AddressEntry>> resolve_addresses() const;
  Result<daemon::EthernetSettings> resolve_ethernet() const;

  bool operator==(const IpOptions&) const = default;
};

void warn_of_idle_gateways(const daemon::Options& options);

}  // namespace uhca::cli
