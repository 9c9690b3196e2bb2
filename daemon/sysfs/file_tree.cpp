#include "daemon/sysfs/file_tree.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <filesystem>

#include "base/kept_errno.h"
#include "daemon/server/runtime_directory.h"

namespace uhca::daemon {
namespace {

constexpr const char* kDraftName = "draft";
// Any process may open its own namespace, and the kernel fails a read of one with EINVAL.
constexpr const char* kUnreadableFile = "/proc/self/ns/uts";

// We cut the file to length only after the write, so that it keeps its block on a full disk.
bool write_file(const Fd& root, const char* path, int flags, std::string_view text) {
  const Fd file(openat(root.get(), path, O_WRONLY | O_CLOEXEC | flags, 0644));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) return false;
  if (status.st_nlink > 1) {  // Its other names must keep their text.
    errno = EMLINK;
    return false;
  }
  return write(file.get(), text.data(), text.size()) == std::ssize(text) &&
         (status.st_size <= std::ssize(text) || ftruncate(file.get(), std::ssize(text)) == 0);
}

}  // namespace

Result<FileTree> FileTree::create(const std::string& root) {
  if (mkdir(root.c_str(), 0755) != 0 && errno != EEXIST) return fail_to_make(root);
  Fd directory(open(root.c_str(), O_DIRECTORY | O_CLOEXEC));
  if (!directory) return fail_errno("cannot open {}", root);
  return FileTree(root, std::move(directory));
}

template <class Make>
bool FileTree::with_parents(const std::string& path, Make make) {
  if (make()) return true;
  if (const size_t slash = path.rfind('/'); errno == ENOENT && slash != std::string::npos) {
    directory(path.substr(0, slash));
    if (make()) return true;
  }
  if (outcome_) outcome_ = fail_to_make(path_ + "/" + path);
  return false;
}

void FileTree::directory(const std::string& path) {
  with_parents(path,
               [&] { return mkdirat(root_.get(), path.c_str(), 0755) == 0 || errno == EEXIST; });
}

void FileTree::remove(const std::string& path) {
  std::error_code error;
  std::filesystem::remove_all(path_ + "/" + path, error);
  if (error && outcome_)
    outcome_ = fail(error.value(), "cannot remove {}/{}: {}", path_, path, error.message());
  std::erase_if(contents_, [&path](const auto& file) {
    return file.first == path || file.first.starts_with(path + "/");
  });
}

void FileTree::link(const std::string& path, const std::string& target) {
  with_parents(path, [&] {
    return symlinkat(target.c_str(), root_.get(), path.c_str()) == 0 || errno == EEXIST;
  });
}

void FileTree::put(const std::string& path, std::string_view line) {
  const std::string text = std::string(line) + '\n';
  const auto known = contents_.find(path);
  const bool replacing = known != contents_.end();
  if (replacing && known->second == text) return;

  const bool written = with_parents(path, [&] {
    // A node that comes up for the second time finds its earlier files, and their hard links.
    if (!replacing && write_file(root_, path.c_str(), O_CREAT, text)) return true;
    if (!replacing && errno != EMLINK) return false;
    if (write_file(root_, kDraftName, O_CREAT, text)) {
      return renameat(root_.get(), kDraftName, root_.get(), path.c_str()) == 0;
    }
    // A full file system has no room for a draft, but the old file has room for its new line.
    const KeptErrno kept;
    return (errno == ENOSPC || errno == EDQUOT) && write_file(root_, path.c_str(), 0, text);
  });
  if (written) contents_[path] = text;
}

void FileTree::put_like(const std::string& path, std::string_view line, const std::string& model) {
  std::string text = std::string(line) + '\n';
  if (!contents_.contains(path) && text_of(model) == text &&
      linkat(root_.get(), model.c_str(), root_.get(), path.c_str(), 0) == 0) {
    contents_[path] = std::move(text);
  } else {
    put(path, line);
  }
}

std::string FileTree::text_of(const std::string& path) const {
  const auto known = contents_.find(path);
  return known != contents_.end() ? known->second : "";
}

bool FileTree::can_put_unreadable() { return access(kUnreadableFile, R_OK) == 0; }

// No line is empty, so the empty text in `contents_` stands for an unreadable file.
void FileTree::put_unreadable(const std::string& path) {
  const auto [known, fresh] = contents_.try_emplace(path);
  if (!fresh && known->second.empty()) return;
  if (!fresh) unlinkat(root_.get(), path.c_str(), 0);
  known->second.clear();
  link(path, kUnreadableFile);
}

}  // namespace uhca::daemon
