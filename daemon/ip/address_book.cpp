#include "daemon/ip/address_book.h"

#include <fcntl.h>

#include <algorithm>
#include <map>

#include "base/fd.h"
#include "ipc/addresses.h"

namespace uhca::daemon {
namespace {

constexpr size_t kMaxAddressFileBytes = size_t{16} << 20;

std::vector<std::string> words_of(std::string_view line) {
  constexpr std::string_view kBlanks = " \t\r";
  std::vector<std::string> words;
  for (size_t start = 0; (start = line.find_first_not_of(kBlanks)) != std::string_view::npos;) {
    line.remove_prefix(start);
    line.remove_prefix(words.emplace_back(line.substr(0, line.find_first_of(kBlanks))).size());
  }
  return words;
}

}  // namespace

Result<std::vector<AddressEntry>> parse_addresses(std::string_view text, std::string_view file) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<AddressEntry> entries;
  std::map<std::string, size_t> first_lines;
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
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

Result<std::vector<AddressEntry>> load_addresses(const std::string& file) {
  const Fd input(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!input) return fail_errno("cannot read {}", file);
  std::string text;
  for (std::array<char, 4096> block; text.size() <= kMaxAddressFileBytes;) {
    const ssize_t length = read(input.get(), block.data(), block.size());
    if (length < 0) return fail_errno("cannot read {}", file);
    if (length == 0) return parse_addresses(text, file);
    text.append(block.data(), length);
  }
  return fail(EFBIG, "{} is longer than {} MiB", file, kMaxAddressFileBytes >> 20);
}

AddressBook::AddressBook(const model::Fabric* fabric, std::vector<AddressEntry> listed)
    : fabric_(fabric), listed_(std::move(listed)) {
  if (fabric == nullptr) return;
  const auto& nodes = fabric->topology().nodes;
  for (u32 index = 0; index < nodes.size() && hosts_.size() < ipc::kMaxHostNumber; ++index) {
    if (nodes[index].kind == model::NodeKind::kHost) hosts_.push_back(index);
  }
}

u32 AddressBook::host_number(u32 node) const {
  const auto found = std::ranges::lower_bound(hosts_, node);
  return found != hosts_.end() && *found == node ? found - hosts_.begin() + 1 : 0;
}

u8 AddressBook::addressed_port(u32 node) const {
  const auto& ports = fabric_->topology().nodes[node].ports;
  for (size_t number = 1; number < ports.size(); ++number) {
    if (ports[number].peer) return number;
  }
  return 1;
}

std::optional<SocketAddress> AddressBook::host_address(u32 node, sa_family_t family) const {
  const u32 number = host_number(node);
  if (number == 0) return std::nullopt;
  if (family == AF_INET) return SocketAddress::ipv4(ipc::kIpv4Network | number);
  return SocketAddress{.family = AF_INET6, .bytes = ipc::ipv6_of_host(number)};
}

std::optional<mad::Gid> AddressBook::gid_of(const SocketAddress& address) const {
  if (address.family == AF_IB) return address.bytes;
  for (const AddressEntry& entry : listed_) {
    if (entry.address.same_host(address)) return entry.gid;
  }
  const u32 number = address.family == AF_INET ? ipc::host_of_ipv4(address.ipv4())
                                               : ipc::host_of_ipv6(address.bytes);
  if (number == 0 || number > hosts_.size()) return std::nullopt;
  const u32 node = hosts_[number - 1];
  return fabric_->host_port({model::NodeId{node}, addressed_port(node)}).gids[0];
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
