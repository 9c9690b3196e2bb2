#include "cli/disk_options.h"

#include "base/text.h"
#include "daemon/srp/device_management.h"

namespace uhca::cli {
namespace {

struct NamedDisk {
  u32 node = 0;
  std::string node_name;
  std::string path;
};

// Both a node's name and a path may have '=' in them, so the longest name that is a host's wins.
Result<NamedDisk> split_disk(const std::string& text, const software::FindHost& find_host) {
  Result<NamedDisk> found = fail(EINVAL, "write NODE=FILE, as in host1=disk.img");
  for (size_t end = text.size(); end-- > 1;) {
    if (text[end] != '=' || end + 1 == text.size()) continue;
    const Result<u32> node = find_host(text.substr(0, end));
    if (node) return NamedDisk{*node, text.substr(0, end), text.substr(end + 1)};
    found = fail(node.error().code, "{}", printable(node.error().message));
  }
  return found;
}

Result<> add_disk(daemon::Disks& disks, const NamedDisk& named, const software::Explain& warn) {
  auto& unit = disks[named.node];
  if (unit.size() == daemon::srp::kMostControllers) {
    return fail(EINVAL, "{} has {} disks, which is the most: give the rest to another node",
                printable(named.node_name), unit.size());
  }
  auto file = TRY(daemon::storage::DiskFile::open(named.path));
  if (const auto* same = daemon::find_disk(disks, file.inode())) {
    return fail(EINVAL, "that file is a disk already, as {}: give each disk its own",
                printable(same->path()));
  }
  TRY(file.lock());
  if (file.is_read_only()) warn(named.path + " is read-only, so its disk is write-protected");
  unit.push_back(std::move(file));
  return {};
}

}  // namespace

Result<daemon::Disks> open_disks(std::span<const std::string> given,
                                 const software::FindHost& find_host,
                                 const software::Explain& warn) {
  daemon::Disks disks;
  for (const std::string& text : given) {
    const Result<NamedDisk> named = split_disk(text, find_host);
    const Result<> added = named ? add_disk(disks, *named, warn) : Failure(named.error());
    if (!added)
      return fail(added.error().code, "--disk {}: {}", printable(text), added.error().message);
  }
  return disks;
}

}  // namespace uhca::cli
