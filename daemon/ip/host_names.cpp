#include "daemon/ip/host_names.h"

#include <arpa/inet.h>

#include <algorithm>
#include <climits>

#include "base/text.h"

namespace uhca::daemon {
namespace {

// A name has one of these for the host's second interface: the first on InfiniBand.
constexpr std::string_view kSecondSuffix = "-ib1";
constexpr std::string_view kSecondRoceSuffix = "-roce1";
constexpr std::string_view kNumberedPrefix = "host-";

// A resolver does not tell the cases apart.
std::string in_lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

std::string with_dashes(std::string_view text) {
  std::string name;
  for (const unsigned char c : text) {
    if (std::isalnum(c) != 0 || c == '.' || c == '_') {
      name += static_cast<char>(c);
    } else if (!name.empty() && !name.ends_with('-')) {
      name += '-';
    }
  }
  return name.substr(0, name.find_last_not_of("-.") + 1);
}

// A name must not pass for an address, for this machine, or for one that we make up.
bool can_name_a_host(const std::string& lower_case) {
  std::string_view rest = lower_case;
  in_addr address{};
  return !lower_case.empty() && lower_case.size() + kSecondSuffix.size() < HOST_NAME_MAX &&
         inet_aton(lower_case.c_str(), &address) == 0 && take_until(rest, ".") != "localhost" &&
         !lower_case.ends_with(kSecondSuffix) && !lower_case.ends_with(kSecondRoceSuffix) &&
         !(lower_case.starts_with(kNumberedPrefix) &&
           parse_number<u32>(lower_case.substr(kNumberedPrefix.size())));
}

}  // namespace

std::vector<std::string> choose_host_names(std::span<const software::Host> hosts) {
  std::vector<std::string> names(hosts.size());
  std::map<std::string, u32> wishes;
  for (const std::string_view ends : {" ", ""}) {
    const auto wish_of = [&](size_t index) {
      std::string_view name = hosts[index].name;
      return with_dashes(take_until(name, ends));
    };
    // A name that was disputed in the first round stays so.
    for (size_t index = 0; index < hosts.size(); ++index) {
      if (names[index].empty()) ++wishes[in_lower_case(wish_of(index))];
    }
    for (size_t index = 0; index < hosts.size(); ++index) {
      const std::string key = in_lower_case(wish_of(index));
      if (names[index].empty() && wishes[key] == 1 && can_name_a_host(key))
        names[index] = wish_of(index);
    }
  }
  for (size_t index = 0; index < hosts.size(); ++index) {
    if (names[index].empty()) names[index] = fmt::format("{}{}", kNumberedPrefix, index + 1);
  }
  return names;
}

std::string hosts_file(const AddressBook& addresses, std::span<const std::string> names) {
  std::string text;
  for (size_t index = 0; index < addresses.hosts().size(); ++index) {
    for (const u8 interface : {0, 1}) {
      for (const auto& [address, prefix_length] :
           addresses.host_addresses(addresses.hosts()[index].node, interface)) {
        text += fmt::format("{} {}{}\n", address.to_string(), names[index],
                            interface == 0            ? ""
                            : addresses.is_ethernet() ? kSecondRoceSuffix
                                                      : kSecondSuffix);
      }
    }
  }
  return text;
}

}  // namespace uhca::daemon
