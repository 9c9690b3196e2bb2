// A runtime directory holds a daemon's socket and its nodes' files. A live daemon has it locked, so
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
inline constexpr const char* kEtcDirectoryName = "etc";
inline constexpr const char* kLibraryLinkName = "lib";

// `uhca up` keeps its fabric in $UHCA_FABRIC, else $XDG_RUNTIME_DIR/uhca, else /tmp/uhca-UID.
std::string standing_directory();

// Reports from errno that `path` could not be made or written, with a cure for a full disk.
Failure fail_to_make(const std::string& path);

class RuntimeDirectory {
 public:
  // Makes a new directory in $TMPDIR, and removes those that killed daemons left there.
  static Result<RuntimeDirectory> create_private(std::optional<gid_t> group);

  // Takes `path`, and removes a dead daemon's files from it. Gives EBUSY if a live daemon has it.
  static Result<RuntimeDirectory> claim(const std::string& path, std::optional<gid_t> group);

  const std::string& path() const { return path_; }
  int lock() const { return lock_.get(); }  // A forked child shares the lock through this.

  // The destructor does not call this, because the directory may have passed to a child.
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
