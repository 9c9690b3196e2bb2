// A LiveTree is a node's /sys for programs that have no shim to ask for a refresh.
//
// It mirrors the shim's tree, but each file that changes is empty and leased. When a program opens
// one, the daemon puts a new leased file in its place, writes the value into the old one, and lets
// the open finish. So every open gives the value of that moment, and nothing runs in between.
//
// Programs with the shim keep to their own tree, where no open ever waits for a lease.
#pragma once

#include <filesystem>

#include "daemon/sysfs/leases.h"

namespace uhca::daemon {

class LiveTree {
 public:
  // Brings a file below the shim's /sys/class/infiniband up to date, and returns its text.
  using Read = std::function<std::string(const std::string& file)>;

  // Each leased file takes a descriptor, so a tree that nobody has asked for gives up much sooner.
  enum class Need : u8 { kIfCheap, kAskedFor };

  // Makes the link "sys" in a node's directory. It leads to the live tree while there is one, and
  // to the shim's otherwise.
  static Result<> link_to_shims_tree(const std::string& node_directory);

  // Removes that link, so that nobody reads old values from a tree that cannot be kept current.
  static void withdraw_link(const std::string& node_directory);

  static Result<std::unique_ptr<LiveTree>> create(EventLoop& loop,
                                                  const std::string& node_directory, Need need,
                                                  Read read);
  LiveTree(const LiveTree&) = delete;
  ~LiveTree();

 private:
  using Path = std::filesystem::path;

  struct File {
    Fd leased;
    EventLoop::Handle retry;
  };

  LiveTree(EventLoop& loop, Path directory, Read read)
      : loop_(loop), directory_(std::move(directory)), read_(std::move(read)) {}
  Result<> mirror(const Path& below, int highest_descriptor);
  Result<Fd> make_leased(const Path& path, const std::string& file);
  void serve(const std::string& file);

  EventLoop& loop_;
  Path directory_;
  Read read_;
  std::shared_ptr<FileLeases> leases_;
  std::map<std::string, File> files_;  // The keys are paths below /sys/class/infiniband.
};

}  // namespace uhca::daemon
