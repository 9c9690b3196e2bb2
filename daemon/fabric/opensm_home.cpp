#include "daemon/fabric/opensm_home.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "daemon/server/runtime_directory.h"
#include "ib/gid.h"

namespace uhca::daemon {
namespace {

Result<> write_home_file(const std::string& path, std::string_view text) {
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
  while (file && !text.empty()) {
    const ssize_t written = write(file.get(), text.data(), text.size());
    if (written < 0) break;
    text.remove_prefix(written);
  }
  return file && text.empty() ? Result<>() : fail_to_make(path);
}

// OpenSM gives a port the LIDs that this file of its cache lists, whatever LID the port has.
std::string guid2lid(std::span<const software::KeptLid> lids) {
  std::string text;
  for (const software::KeptLid& each : lids) {
    text += fmt::format("{:#018x} {:#06x} {:#06x}\n\n", raw(each.port), raw(each.lid),
                        raw(each.lid) + (1 << each.lmc) - 1);
  }
  return text;
}

std::string settings_for(const software::ManagerPlace& place) {
  std::string text;
  if (place.guid != Guid{}) text += fmt::format("guid {:#018x}\n", raw(place.guid));
  if (place.priority) text += fmt::format("sm_priority {}\n", *place.priority);
  if (place.lids.empty()) return text;
  const auto is_switch_with_lmc = [](const auto& each) { return each.is_switch && each.lmc != 0; };
  return text + fmt::format("reassign_lids FALSE\nhonor_guid2lid_file TRUE\nlmc {}\nlmc_esp0 {}\n",
                            std::ranges::max(place.lids, {}, &software::KeptLid::lmc).lmc,
                            std::ranges::any_of(place.lids, is_switch_with_lmc) ? "TRUE" : "FALSE");
}

// Returns the last value that the lines of an opensm.conf give a setting, or else nothing.
std::string value_of(const std::string& settings, std::string_view name) {
  const size_t line = ("\n" + settings).rfind(fmt::format("\n{} ", name));
  if (line == std::string::npos) return {};
  const size_t start = line + name.size() + 1;
  return settings.substr(start, settings.find('\n', start) - start);
}

// The prefixes of routed subnets count up from the user's own, if routers can forward to that.
std::string prefix_setting(const software::ManagerPlace& place, const std::string& settings) {
  if (!place.routed_subnet) return {};
  const u64 given = std::strtoull(value_of(settings, "subnet_prefix").c_str(), nullptr, 0);
  const u64 first = given == 0 || ib::is_link_local(given) ? ib::kFirstRoutedPrefix : given;
  return fmt::format("subnet_prefix {:#018x}\n", first + *place.routed_subnet);
}

}  // namespace

std::string opensm_home(const std::string& runtime_directory, size_t number) {
  const std::string first = runtime_directory + "/" + kOpenSmDirectoryName;
  return number == 0 ? first : fmt::format("{}/{}", first, number + 1);
}

Result<std::vector<std::string>> furnish_opensm_home(const std::string& home,
                                                     const software::ManagerPlace& place,
                                                     const std::string& settings) {
  if (mkdir(home.c_str(), 0755) != 0 && errno != EEXIST) return fail_to_make(home);
  // OpenSM would fail to make its log too, but would not say why.
  const std::string log = opensm_log(home);
  if (!Fd(open(log.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644))) return fail_to_make(log);
  const std::string config = home + "/opensm.conf";
  TRY(write_home_file(config, settings + settings_for(place) + prefix_setting(place, settings)));
  if (!place.lids.empty()) TRY(write_home_file(home + "/guid2lid", guid2lid(place.lids)));

  // IPv6 has two groups for each host, and a switch has too few multicast LIDs to keep them apart.
  std::vector<std::string> options{
      "--config", config, "--log_file", log, "--log_limit", "16", "--consolidate_ipv6_snm_req"};
  if (value_of(settings, "partition_config_file").empty())
    options.insert(options.end(), {"--Pconfig", home + "/partitions.conf"});
  if (place.routed_subnet && value_of(settings, "prefix_routes_file").empty()) {
    // For any other prefix, the SA names the first router that it can reach.
    options.insert(options.end(), {"--prefix_routes_file", home + "/prefix-routes.conf"});
    TRY(write_home_file(options.back(), "* *\n"));
  }
  return options;
}

}  // namespace uhca::daemon
