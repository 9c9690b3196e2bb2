// The node's view of /sys and /dev: the daemon keeps it as real files, and the shim sends the RDMA
// subsystem's absolute paths there.
#pragma once

#include "shim/shim.h"

namespace uhca::shim {

// The rest of a path in the view, if it leads through /sys/class/infiniband or through the
// directory that the links there point to. The result is nullptr for any other, and for nullptr.
const char* below_class_directory(const char* path);

// These two take a path below /sys/class/infiniband. The second has the daemon bring the file up
// to date, since not every change raises an event.
bool is_changing(const char* file);
void refresh(const char* file);

// A path as the kernel should see it.
class Redirected {
 public:
  explicit Redirected(const char* path);
  Redirected(const Redirected&) = delete;

  operator const char*() const { return path_; }
  bool moved() const { return path_ == buffer_.data(); }

  // The rest of the original path if it lies under `directory`, which ends in a slash; or nullptr.
  const char* below(const char* directory) const;

  // The path below /sys/class/infiniband of an adapter's file, or nullptr.
  const char* adapter_file() const { return moved() ? below_class_directory(original_) : nullptr; }

 private:
  const char* original_;
  const char* path_;
  std::array<char, 512> buffer_;  // small: a signal handler may open files on a small stack
};

// The path in the view of one that the kernel has resolved, or nullptr if it lies elsewhere.
const char* within_root(const char* resolved);

// Undoes the redirection, in place, in a path that the kernel has resolved.
char* without_root(char* resolved);

}  // namespace uhca::shim
