// Which port has which IP address. It stands in for IPoIB's neighbour discovery.
#pragma once

#include <vector>

#include "daemon/rdma_cm/socket_address.h"
#include "mad/sa/port_view.h"
#include "model/network/fabric.h"

namespace uhca::daemon {

struct AddressEntry {
  SocketAddress address;
  mad::Gid gid{};
};

// Reads lines of "IP-ADDRESS GID", with # for comments. `file` is for messages.
Result<std::vector<AddressEntry>> parse_addresses(std::string_view text, std::string_view file);
Result<std::vector<AddressEntry>> load_addresses(const std::string& file);

class AddressBook {
 public:
  // `fabric` is null for real cards, which have only the listed addresses.
  AddressBook(const model::Fabric* fabric, std::vector<AddressEntry> listed);

  std::optional<mad::Gid> gid_of(const SocketAddress& address) const;
  std::optional<SocketAddress> address_of(u32 node, const mad::Gid& gid, sa_family_t family) const;

  // A software host's number, from 1 in the topology's order; zero for any other node.
  u32 host_number(u32 node) const;
  std::optional<SocketAddress> host_address(u32 node, sa_family_t family) const;
  // The port that has a software host's addresses: its first with a cable.
  u8 addressed_port(u32 node) const;

 private:
  const model::Fabric* fabric_;
  std::vector<u32> hosts_;  // node indices, ascending
  std::vector<AddressEntry> listed_;
};

}  // namespace uhca::daemon
