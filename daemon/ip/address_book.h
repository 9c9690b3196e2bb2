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
  enum class Port : u8 { kByGid, kByMac, kFirst };

  SocketAddress address;
  mad::Gid gid{};        // A MAC stands for its link-local GID.
  u8 prefix_length = 0;  // It is zero if the line has none.
  Port port = Port::kByGid;
};

// Every Ethernet port of the daemon has these.
struct EthernetSettings {
  bool operator==(const EthernetSettings&) const = default;

  std::vector<SocketAddress> gateways;  // A port uses those that are its neighbours.
  std::optional<u16> vlan;
  std::optional<u32> mtu;
};

// Reads "IP-ADDRESS[/PREFIX-LENGTH]".
Result<InterfaceAddress> parse_own_address(std::string_view text);

// Reads lines of such an address and a GID or a MAC, in which # starts a comment.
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
  // Gives the addresses of a software host's Nth interface that follow from its number.
  std::vector<InterfaceAddress> host_addresses(u32 node, u8 interface) const;

  bool is_ethernet() const { return backend_ != nullptr && backend_->is_ethernet(); }

  // A real card's GID is not known beforehand, so its first port says that it `is_first`.
  std::vector<InterfaceAddress> listed_for(const mad::Gid& gid, bool is_first) const;
  // Gives an address's InfiniBand GID. An AF_IB address is its own.
  std::optional<mad::Gid> listed_gid(const SocketAddress& address) const;

  // These find the software host that was given an address, whether or not it would answer.
  // The second is for InfiniBand.
  std::optional<HostPort> owner_of(const SocketAddress& address) const;
  std::optional<mad::Gid> expected_gid(const SocketAddress& address) const;

 private:
  const software::Backend* backend_;
  std::span<const software::Host> hosts_;
  std::map<SocketAddress, AddressEntry> listed_;
  std::map<u64, HostPort> ports_;  // It goes by GUID.
};

}  // namespace uhca::daemon
