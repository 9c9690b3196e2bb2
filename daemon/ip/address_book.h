// The AddressBook knows the IP addresses that ports are given: those that --addresses lists, and
// those of a software fabric's hosts.
#pragma once

#include <map>
#include <vector>

#include "daemon/ip/socket_address.h"
#include "mad/sa/port_view.h"
#include "software/backend.h"

namespace uhca::daemon {

struct AddressEntry {
  SocketAddress address;
  mad::Gid gid{};
  u8 prefix_length = 0;  // It is zero if the line has none.
};

// Reads lines of "IP-ADDRESS[/PREFIX-LENGTH] GID", in which # starts a comment.
Result<std::vector<AddressEntry>> load_addresses(const std::string& file);

class AddressBook {
 public:
  struct HostPort {
    u32 node = 0;
    u8 port = 0;
  };

  // `backend` is null for real cards, which have only the listed addresses.
  AddressBook(const software::Backend* backend, std::span<const AddressEntry> listed);

  // Software hosts are numbered from 1 in the topology's order. For any other node, host() gives
  // null and host_number() zero.
  std::span<const software::Host> hosts() const { return hosts_; }
  const software::Host* host(u32 node) const;
  u32 host_number(u32 node) const;
  // Gives the addresses of a software host's ibN that follow from its number.
  std::vector<InterfaceAddress> host_addresses(u32 node, u8 interface) const;

  std::vector<InterfaceAddress> listed_for(const mad::Gid& gid) const;
  // An AF_IB address is its own GID.
  std::optional<mad::Gid> listed_gid(const SocketAddress& address) const;

  // These find the software host that was given an address, whether or not it would answer.
  std::optional<HostPort> owner_of(const SocketAddress& address) const;
  std::optional<mad::Gid> expected_gid(const SocketAddress& address) const;

 private:
  const software::Backend* backend_;
  std::span<const software::Host> hosts_;
  std::map<SocketAddress, AddressEntry> listed_;
  std::map<u64, HostPort> ports_;  // It goes by GUID.
};

}  // namespace uhca::daemon
