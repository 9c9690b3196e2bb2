#include "tests/support/holdings.h"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <nlohmann/json.hpp>
#include <utility>

namespace uhca::test {
namespace {

DaemonHoldings current_holdings(pid_t daemon) {
  DaemonHoldings holdings{.heap_kib = std::stoull(status_field(daemon, "RssAnon:"))};
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(
      opendir(("/proc/" + std::to_string(daemon) + "/fd").c_str()), closedir);
  require(directory != nullptr, "listing the daemon's descriptors");
  while (const dirent* entry = readdir(directory.get())) {
    ++holdings.descriptors;
    std::array<char, 64> target{};
    struct stat file{};
    if (readlinkat(dirfd(directory.get()), entry->d_name, target.data(), target.size() - 1) < 0)
      continue;
    if (std::string_view(target.data()).starts_with("/memfd:uhca-fabric") &&
        fstatat(dirfd(directory.get()), entry->d_name, &file, 0) == 0) {
      holdings.shared_kib = file.st_blocks / 2;
    }
  }
  require(holdings.shared_kib != 0, "finding the arena");
  return holdings;
}

}  // namespace

std::string status_field(pid_t pid, std::string_view name) {
  std::ifstream status("/proc/" + std::to_string(pid) + "/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(name)) return line.substr(name.size());
  }
  return {};
}

pid_t daemon_pid() { return nlohmann::json::parse(uhca({"status", "--json"})).at("daemon_pid"); }

void stop(pid_t pid) {
  kill(pid, SIGSTOP);
  require(eventually([&] { return status_field(pid, "State:").contains("stopped"); }),
          "stopping a process");
}

DaemonHoldings settled_holdings() {
  const pid_t daemon = daemon_pid();
  DaemonHoldings last;
  for (int attempt = 0; attempt < 50; ++attempt) {
    usleep(200'000);
    if (const DaemonHoldings now = current_holdings(daemon); std::exchange(last, now) == now) break;
  }
  return last;
}

std::map<std::string, u64> count_objects() {
  const auto report = nlohmann::json::parse(uhca({"status", "--json"}));
  std::map<std::string, u64> counts{{"clients", report.at("clients").size()}};
  for (const auto& node : report.at("nodes")) {
    const std::string prefix = node.at("name").get<std::string>() + " ";
    for (const auto& device : node.at("devices")) {
      for (const char* total : {"objects", "firmware_pages"}) {
        counts[prefix + total] = device.at(total);
      }
      for (const auto& kind : device.at("firmware_objects").items()) {
        counts[prefix + kind.key()] = kind.value();
      }
    }
  }
  return counts;
}

void expect_nothing_left_by(void (*peer_main)(Channel&)) {
  const auto before = count_objects();
  {
    Peer peer(peer_main);
    peer.meet();
    EXPECT_NE(count_objects(), before);
  }
  eventually([&] { return count_objects() == before; }, std::chrono::seconds(10));
  EXPECT_EQ(count_objects(), before);
}

}  // namespace uhca::test
