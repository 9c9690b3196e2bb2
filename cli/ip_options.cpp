#include "cli/ip_options.h"

#include "base/text.h"
#include "ipc/addresses.h"

namespace uhca::cli {

void IpOptions::declare(Parser& parser) {
  parser.option("--addresses", "FILE", file, "Lines of `IP-ADDRESS[/PREFIX] GID`, or with a MAC");
  parser.list("--ip", "ADDRESS[/PREFIX]", addresses, "Give the first port this address");
  parser.list("--gateway", "ADDRESS", gateways, "On Ethernet, the way to other networks");
  parser.option("--vlan", "NUMBER", vlan, "On Ethernet, tag the ports' frames");
  parser.option("--mtu", "BYTES", mtu, "On Ethernet, the ports' MTU; 1500 by default");
}

Result<std::vector<daemon::AddressEntry>> IpOptions::resolve_addresses() const {
  std::vector<daemon::AddressEntry> entries;
  if (!file.empty()) entries = TRY(daemon::load_addresses(file));
  if (!file.empty() && entries.empty()) report(printable(file) + " lists no address");
  for (const std::string& text : addresses) {
    const auto own = daemon::parse_own_address(text);
    if (!own) return fail(EINVAL, "--ip {}: {}", text, own.error().message);
    if (std::ranges::count(entries, own->address, &daemon::AddressEntry::address) != 0)
      return fail(EINVAL, "--ip {}: that address is given twice", text);
    entries.push_back({own->address, {}, own->prefix_length, daemon::AddressEntry::Port::kFirst});
  }
  return entries;
}

// It only warns, since `ip address` may yet give a port such an address.
void warn_of_idle_gateways(const daemon::Options& options) {
  std::vector<daemon::InterfaceAddress> networks;
  for (const daemon::AddressEntry& entry : options.addresses) {
    const u8 usual = !options.namespaces ? 0 : entry.address.family == AF_INET ? 24 : 64;
    if (const u8 length = entry.prefix_length != 0 ? entry.prefix_length : usual)
      networks.push_back({entry.address, length});
  }
  for (const daemon::SocketAddress& gateway : options.ethernet.gateways) {
    const bool is_among_hosts = gateway.family == AF_INET
                                    ? ipc::owner_of_ipv4(gateway.ipv4()).has_value()
                                    : ipc::owner_of_ipv6(gateway.bytes).has_value();
    const auto is_near = [&](const auto& own) { return own.is_neighbour(gateway); };
    if (is_among_hosts || gateway.is_link_local() || std::ranges::any_of(networks, is_near))
      continue;
    report(fmt::format("--gateway {} is in no port's network: give one an --ip with a /PREFIX",
                       gateway.to_string()));
  }
}

Result<daemon::EthernetSettings> IpOptions::resolve_ethernet() const {
  // IPv6 needs the first, and no ConnectX takes more than the second.
  constexpr u32 kLeastMtu = 1280;
  constexpr u32 kMostMtu = 9978;
  daemon::EthernetSettings settings;
  for (const std::string& text : gateways) {
    const auto address = daemon::SocketAddress::parse_ip(text);
    if (!address || address->is_wildcard() || address->is_multicast())
      return fail(EINVAL, "--gateway {}: give a router's IP address, with no prefix", text);
    settings.gateways.push_back(*address);
  }
  if (!vlan.empty()) settings.vlan = parse_number<u16>(vlan).value_or(0);
  if (settings.vlan && (*settings.vlan == 0 || *settings.vlan > ib::kMostVlan))
    return fail(EINVAL, "--vlan {}: give a number from 1 to {}", vlan, ib::kMostVlan);
  if (!mtu.empty()) settings.mtu = parse_number<u32>(mtu).value_or(0);
  if (settings.mtu && (*settings.mtu < kLeastMtu || *settings.mtu > kMostMtu))
    return fail(EINVAL, "--mtu {}: give a number of bytes from {} to {}", mtu, kLeastMtu, kMostMtu);
  return settings;
}

}  // namespace uhca::cli
