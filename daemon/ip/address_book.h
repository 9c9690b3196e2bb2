// The AddressBook knows which port has which IP address, in place of IPoIB's neighbour discovery.
#pragma once

#include <vector>

#include "daemon/ip/socket_address.h"
#include "mad/sa/port_view.h"
#include "software/backend.h"

namespace uhca::daemon {

struct AddressEntry {
  SocketAddress address;
  mad::Gid gid{};
};

// Reads lines of "IP-ADDRESS GID", in which # starts a comment.
Result<std::vector<AddressEntry>> load_addresses(const std::string& file);

class AddressBook {
 public:
  // `backend` is null for real cards, which have only the listed addresses.
  AddressBook(const software::Backend* backend, std::vector<AddressEntry> listed)
      : backend_(backend), listed_(std::move(listed)) {
    if (backend != nullptr) hosts_ = backend->hosts();
  }

  std::optional<mad::Gid> gid_of(const SocketAddress& address) const;
  std::optional<SocketAddress> address_of(u32 node, const mad::Gid& gid, sa_family_t family) const;

  // Software hosts are numbered from 1 in the topology's order. For any other node, host() gives
  // null and host_number() zero.
  const software::Host* host(u32 node) const;
  u32 host_number(u32 node) const;
  std::optional<SocketAddress> host_address(u32 node, sa_family_t family) const;
  // A software host's addresses belong to its first port that has a cable.
  u8 addressed_port(u32 node) const { return host(node)->first_port.value_or(1); }

 private:
  const software::Backend* backend_;
  std::span<const software::Host> hosts_;
  std::vector<AddressEntry> listed_;
};

}  // namespace uhca::daemon
