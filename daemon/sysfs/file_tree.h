// A FileTree is a directory of small files that other processes read while the daemon changes them.
#pragma once

#include <map>
#include <string>

#include "base/fd.h"
#include "base/result.h"

namespace uhca::daemon {

// Paths are relative to the root, and the tree makes their directories as needed. It keeps the
// first failure for check(), so that a caller can write many files and check once.
class FileTree {
 public:
  static Result<FileTree> create(const std::string& root);

  // Writes `line` and a newline. A reader sees the old contents or the new, never a mixture, unless
  // the file system is full.
  void put(const std::string& path, std::string_view line);
  void put(const std::string& path, long number) { put(path, std::to_string(number)); }
  // Does the same, but a new file with the line of `model` is a hard link to it, at half the cost.
  // On a full file system, neither can change any more.
  void put_like(const std::string& path, std::string_view line, const std::string& model);
  std::string text_of(const std::string& path) const;
  // Makes a file that opens, and then fails each read with EINVAL, as an attribute with no value
  // does in sysfs. That takes a mounted /proc.
  void put_unreadable(const std::string& path);
  static bool can_put_unreadable();
  void link(const std::string& path, const std::string& target);
  void directory(const std::string& path);
  void remove(const std::string& path);  // A directory goes with all that it holds.

  Result<> check() { return std::exchange(outcome_, {}); }

 private:
  FileTree(std::string path, Fd root) : path_(std::move(path)), root_(std::move(root)) {}
  template <class Make>
  bool with_parents(const std::string& path, Make make);

  std::string path_;
  Fd root_;
  std::map<std::string, std::string> contents_;
  Result<> outcome_;
};

}  // namespace uhca::daemon
