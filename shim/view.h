// The node's view of /sys and /dev: the daemon keeps it as real files, and the shim sends the RDMA
// subsystem's absolute paths there.
#pragma once

#include "shim/shim.h"

namespace uhca::shim {

// A path as the kernel should see it.
class Redirected {
 public:
  explicit Redirected(const char* path);
  Redirected(const Redirected&) = delete;

  operator const char*() const { return path_; }
  bool moved() const { return path_ == buffer_.data(); }

  // The rest of the original path if it lies under `directory`, which ends in a slash; or nullptr.
  const char* below(const char* directory) const;

  // Has the daemon bring a port's file up to date, since not every change raises an event.
  void refresh() const;

 private:
  const char* original_;
  const char* path_;
  std::array<char, 512> buffer_;  // small: a signal handler may open files on a small stack
};

// Undoes the redirection, in place, in a path that the kernel has resolved.
char* without_root(char* resolved);

}  // namespace uhca::shim
