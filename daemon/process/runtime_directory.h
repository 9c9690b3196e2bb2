// The directory that holds a daemon's socket and its nodes' files. Whoever has its lock is alive;
// a directory that nobody has locked is what a killed daemon left.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "base/fd.h"
#include "base/result.h"

namespace uhca::daemon {

inline constexpr const char* kLogName = "log";
inline constexpr const char* kOpenSmDirectoryName = "opensm";
inline constexpr const char* kLibraryLinkName = "lib";

// Where `uhca up` keeps its fabric: $UHCA_FABRIC, else $XDG_RUNTIME_DIR/uhca, else /tmp/uhca-UID.
std::string standing_directory();

// The failure, with the current errno, to make or write something in a runtime directory.
Failure fail_to_make(const std::string& path);

class RuntimeDirectory {
 public:
  // A new one in $TMPDIR, which nobody else knows of. Clears what killed daemons left there.
  static Result<RuntimeDirectory> create_private(std::optional<gid_t> group);

  // The one at `path`, emptied of a dead daemon's files. EBUSY if a live daemon has it.
  static Result<RuntimeDirectory> claim(const std::string& path, std::optional<gid_t> group);

  const std::string& path() const { return path_; }
  int lock() const { return lock_.get(); }  // a forked child shares the lock through this

  // Not the destructor's work, since the directory may pass to a child.
  void remove();

 private:
  RuntimeDirectory(std::string path, Fd lock) : path_(std::move(path)), lock_(std::move(lock)) {}
  static Result<RuntimeDirectory> take(const std::string& path);
  Result<> clear();
  Result<> restrict_to(std::optional<gid_t> group);

  std::string path_;
  Fd lock_;
};

}  // namespace uhca::daemon
