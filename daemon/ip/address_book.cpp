#include "daemon/ip/address_book.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "base/text_file.h"
#include "ipc/addresses.h"

namespace uhca::daemon {
namespace {

std::vector<std::string> words_of(std::string_view line) {
  std::vector<std::string> words;
  while (!line.empty()) {
    if (const auto word = take_until(line, " \t"); !word.empty()) words.emplace_back(word);
  }
  return words;
}

// A port keeps this half of its GID when a subnet manager gives it another prefix.
u64 guid_in(const mad::Gid& gid) { return load_be<u64>(&gid[8]); }

}  // namespace

Result<InterfaceAddress> parse_own_address(std::string_view text) {
  std::string_view prefix = text;
  const auto address = SocketAddress::parse_ip(std::string(take_until(prefix, "/")));
  if (!address) return fail(EINVAL, "expected an IP address, as in 10.0.0.1/24");
  if (address->is_wildcard() || address->is_multicast())
    return fail(EINVAL, "{} cannot be a port's own address", address->to_string());
  const u8 prefix_length = parse_number<u8>(prefix).value_or(0);
  if (const size_t bits = address->ip_bytes().size() * 8;
      text.contains('/') && (prefix_length == 0 || prefix_length > bits)) {
    return fail(EINVAL, "the prefix's length must be a number from 1 to {}", bits);
  }
  return InterfaceAddress{*address, prefix_length};
}

Result<std::vector<AddressEntry>> load_addresses(const std::string& file) {
  const std::string whole = TRY(read_users_file(file));
  std::string_view text = whole;
  std::vector<AddressEntry> entries;
  std::map<std::string, size_t> first_lines;
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = take_until(text, "\n");
    const auto words = words_of(line.substr(0, line.find('#')));
    if (words.empty()) continue;

    const auto gid = SocketAddress::parse_ip(words.back());
    const auto mac = ib::parse_mac(words.back());
    std::string_view ip = words.front();
    if (words.size() != 2 || !SocketAddress::parse_ip(std::string(take_until(ip, "/"))) ||
        (!mac && (!gid || gid->family != AF_INET6))) {
      return fail(EINVAL,
                  "{}:{}: expected an IP address and a GID, as in `10.0.0.1 fe80::2:c903:1:2345`, "
                  "or on Ethernet a MAC such as 00:02:c9:01:23:45",
                  file, number);
    }
    const auto own = parse_own_address(words.front());
    if (!own) return fail(EINVAL, "{}:{}: {}", file, number, own.error().message);
    if (const auto [first, is_new] = first_lines.emplace(own->address.to_string(), number);
        !is_new) {
      return fail(EINVAL, "{}:{}: {} is on line {} already", file, number, first->first,
                  first->second);
    }
    entries.push_back({own->address, mac ? ib::link_local_gid(*mac) : gid->bytes,
                       own->prefix_length,
                       mac ? AddressEntry::Port::kByMac : AddressEntry::Port::kByGid});
  }
  return entries;
}

AddressBook::AddressBook(const software::Backend* backend, std::span<const AddressEntry> listed)
    : backend_(backend) {
  if (backend != nullptr) hosts_ = backend->hosts();
  for (AddressEntry entry : listed) {
    if (entry.port == AddressEntry::Port::kFirst && backend != nullptr) {
      const software::Host& first = *host(backend->find_node("").value());
      entry.gid = backend->gid_of(first.node, first.addressed_ports().front());
      entry.port = AddressEntry::Port::kByGid;
    }
    listed_.emplace(entry.address, entry);
  }
  for (const software::Host& host : hosts_) {
    for (const u8 port : host.cabled_ports)
      ports_[guid_in(backend_->gid_of(host.node, port))] = {host.node, port};
  }
}

const software::Host* AddressBook::host(u32 node) const {
  const auto found = std::ranges::lower_bound(hosts_, node, {}, &software::Host::node);
  return found != hosts_.end() && found->node == node ? &*found : nullptr;
}

u32 AddressBook::host_number(u32 node) const {
  const u32 number = host(node) != nullptr ? host(node) - hosts_.data() + 1 : 0;
  return number <= ipc::kMaxHostNumber ? number : 0;
}

std::vector<InterfaceAddress> AddressBook::host_addresses(u32 node, u8 interface) const {
  const ipc::HostInterface owner{host_number(node), interface};
  if (owner.host == 0 || interface >= host(node)->addressed_ports().size()) return {};
  return {{SocketAddress::ipv4(owner.ipv4()), ipc::kIpv4PrefixLength},
          {SocketAddress::of_ip_bytes(owner.ipv6()), ipc::kIpv6PrefixLength}};
}

std::vector<InterfaceAddress> AddressBook::listed_for(const mad::Gid& gid, bool is_first) const {
  std::vector<InterfaceAddress> found;
  for (const auto& [address, entry] : listed_) {
    if (entry.port == AddressEntry::Port::kFirst ? is_first : guid_in(entry.gid) == guid_in(gid))
      found.push_back({address, entry.prefix_length});
  }
  return found;
}

std::optional<mad::Gid> AddressBook::listed_gid(const SocketAddress& address) const {
  if (address.family == AF_IB) return address.bytes;
  const auto found = listed_.find(address.host());
  if (found == listed_.end() || found->second.port != AddressEntry::Port::kByGid)
    return std::nullopt;
  return found->second.gid;
}

std::optional<AddressBook::HostPort> AddressBook::owner_of(const SocketAddress& address) const {
  const auto port_with = [this](u64 guid) {
    const auto found = ports_.find(guid);
    return found != ports_.end() ? std::optional(found->second) : std::nullopt;
  };
  if (address.family == AF_IB) return port_with(guid_in(address.bytes));
  if (const auto found = listed_.find(address.host()); found != listed_.end())
    return port_with(guid_in(found->second.gid));
  if (address.is_link_local())
    return port_with(guid_in(address.bytes) ^ (is_ethernet() ? 0 : ib::kUniversalBit));
  const auto owner = address.family == AF_INET ? ipc::owner_of_ipv4(address.ipv4())
                                               : ipc::owner_of_ipv6(address.bytes);
  if (!owner || owner->host > std::min<size_t>(hosts_.size(), ipc::kMaxHostNumber))
    return std::nullopt;
  const software::Host& host = hosts_[owner->host - 1];
  if (owner->interface >= host.addressed_ports().size()) return std::nullopt;
  return HostPort{host.node, host.addressed_ports()[owner->interface]};
}

std::optional<mad::Gid> AddressBook::expected_gid(const SocketAddress& address) const {
  const auto owner = is_ethernet() ? std::nullopt : owner_of(address);
  return owner ? std::optional(backend_->gid_of(owner->node, owner->port)) : std::nullopt;
}

}  // namespace uhca::daemon
