#include "daemon/ip/address_book.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "ipc/addresses.h"

namespace uhca::daemon {
namespace {

std::vector<std::string> words_of(std::string_view line) {
  std::vector<std::string> words;
  while (!line.empty()) {
    if (const auto word = take_until(line, " \t\r"); !word.empty()) words.emplace_back(word);
  }
  return words;
}

}  // namespace

Result<std::vector<AddressEntry>> load_addresses(const std::string& file) {
  const std::string whole = TRY(read_text_file(file));
  std::string_view text = whole;
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<AddressEntry> entries;
  std::map<std::string, size_t> first_lines;
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = take_until(text, "\n");
    const auto words = words_of(line.substr(0, line.find('#')));
    if (words.empty()) continue;

    const auto address = SocketAddress::parse_ip(words.front());
    const auto gid = SocketAddress::parse_ip(words.back());
    if (words.size() != 2 || !address || !gid || gid->family != AF_INET6) {
      return fail(EINVAL,
                  "{}:{}: expected an IP address and a GID, as in "
                  "`10.0.0.1 fe80::2:c903:1:2345`",
                  file, number);
    }
    if (address->is_wildcard() || address->is_multicast()) {
      return fail(EINVAL, "{}:{}: {} cannot be a port's own address", file, number,
                  address->to_string());
    }
    if (const auto [first, is_new] = first_lines.emplace(address->to_string(), number); !is_new) {
      return fail(EINVAL, "{}:{}: {} is on line {} already", file, number, first->first,
                  first->second);
    }
    entries.push_back({*address, gid->bytes});
  }
  return entries;
}

const software::Host* AddressBook::host(u32 node) const {
  const auto found = std::ranges::lower_bound(hosts_, node, {}, &software::Host::node);
  return found != hosts_.end() && found->node == node ? &*found : nullptr;
}

u32 AddressBook::host_number(u32 node) const {
  const u32 number = host(node) != nullptr ? host(node) - hosts_.data() + 1 : 0;
  return number <= ipc::kMaxHostNumber ? number : 0;
}

std::optional<SocketAddress> AddressBook::host_address(u32 node, sa_family_t family) const {
  const u32 number = host_number(node);
  if (number == 0) return std::nullopt;
  if (family == AF_INET) return SocketAddress::ipv4(ipc::kIpv4Networks[0] | number);
  return SocketAddress{.family = AF_INET6, .bytes = ipc::HostInterface{number}.ipv6()};
}

std::optional<mad::Gid> AddressBook::gid_of(const SocketAddress& address) const {
  if (address.family == AF_IB) return address.bytes;
  for (const AddressEntry& entry : listed_) {
    if (entry.address.same_host(address)) return entry.gid;
  }
  const auto owner = address.family == AF_INET ? ipc::owner_of_ipv4(address.ipv4())
                                               : ipc::owner_of_ipv6(address.bytes);
  const u32 number = owner && owner->interface == 0 ? owner->host : 0;
  if (number == 0 || number > std::min<size_t>(hosts_.size(), ipc::kMaxHostNumber))
    return std::nullopt;
  const u32 node = hosts_[number - 1].node;
  return backend_->gid_of(node, addressed_port(node));
}

std::optional<SocketAddress> AddressBook::address_of(u32 node, const mad::Gid& gid,
                                                     sa_family_t family) const {
  if (family == AF_IB) return SocketAddress{.family = AF_IB, .bytes = gid};
  for (const AddressEntry& entry : listed_) {
    if (entry.gid == gid && entry.address.family == family) return entry.address;
  }
  return host_address(node, family);
}

}  // namespace uhca::daemon
