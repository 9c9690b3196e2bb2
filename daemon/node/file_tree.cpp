#include "daemon/node/file_tree.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>

namespace uhca::daemon {

Result<FileTree> FileTree::create(const std::string& root) {
  if (mkdir(root.c_str(), 0755) != 0 && errno != EEXIST) return fail_errno("cannot make {}", root);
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
  if (outcome_) outcome_ = fail_errno("cannot write {}/{}", path_, path);
  return false;
}

void FileTree::directory(const std::string& path) {
  with_parents(path,
               [&] { return mkdirat(root_.get(), path.c_str(), 0755) == 0 || errno == EEXIST; });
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

  const char* draft = replacing ? "draft" : path.c_str();
  const bool written = with_parents(path, [&] {
    const Fd file(openat(root_.get(), draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
    return file && write(file.get(), text.data(), text.size()) == std::ssize(text) &&
           (!replacing || renameat(root_.get(), draft, root_.get(), path.c_str()) == 0);
  });
  if (written) contents_[path] = text;
}

}  // namespace uhca::daemon
