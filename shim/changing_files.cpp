#include "shim/changing_files.h"

#include <sys/stat.h>

#include <charconv>

#include "base/no_cancellation.h"
#include "base/private_fd.h"
#include "shim/view.h"

namespace uhca::shim {
namespace {

constinit std::atomic<bool> has_visited_view = false;

// Where a descriptor's file is, or was before a newer one replaced it.
class Location {
 public:
  explicit Location(int fd) {
    std::array<char, 48> link{"/proc/thread-self/fd/"};
    std::to_chars(link.data() + std::strlen(link.data()), &link.back(), fd);
    const long length =
        syscall(SYS_readlinkat, AT_FDCWD, link.data(), path_.data(), path_.size() - 1);
    constexpr std::string_view kReplaced = " (deleted)";
    if (std::string_view(path_.data(), std::max(length, 0L)).ends_with(kReplaced)) {
      path_[length - kReplaced.size()] = '\0';
    }
  }

  const char* path() const { return path_.data(); }

  // The path below /sys/class/infiniband, or nullptr for any but a changing file.
  const char* changing_file() const {
    const char* file = below_class_directory(within_root(path()));
    return file != nullptr && is_changing(file) ? file : nullptr;
  }

 private:
  std::array<char, 512> path_{};
};

// This rules most files out, for a tenth of the cost of their Location.
bool is_small_file(int fd) {
  constexpr off_t kLongestText = 128;
  struct stat status{};
  return syscall(SYS_fstat, fd, &status) == 0 && status.st_size > 0 &&
         status.st_size <= kLongestText;
}

bool is_newest(int fd, const char* path) {
  struct stat held{};
  struct stat newest{};
  return fstat(fd, &held) != 0 || stat(path, &newest) != 0 || held.st_ino == newest.st_ino;
}

// The descriptor keeps its number, its flags and its offset.
void move_to_newest(int fd, const char* path, off64_t position, bool read_advances) {
  const int flags = fcntl(fd, F_GETFL) | O_CLOEXEC;
  const Fd newest = make_private_fd([&] { return syscall(SYS_openat, AT_FDCWD, path, flags); });
  if (!newest) return;
  if (position != 0) lseek64(newest.get(), position, SEEK_SET);
  // A duplicate stays with the old file, which must have ended for it once this read is over.
  if (read_advances) lseek64(fd, 0, SEEK_END);
  syscall(SYS_dup3, newest.get(), fd, (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0);
}

[[gnu::constructor]] void note_start_in_view() {
  const KeptErrno kept;
  std::array<char, 512> directory;
  if (placement() != nullptr && getcwd(directory.data(), directory.size()) != nullptr &&
      within_root(directory.data()) != nullptr) {
    note_visit_to_view();
  }
}

}  // namespace

constinit const DeviceFile kChangingFile{.is_at = [](int fd) {
  const KeptErrno kept;
  return Location(fd).changing_file() != nullptr;
}};

void note_opened_in_view(int fd, const char* path) {
  if (fd >= 0 && path != nullptr && is_changing(path)) track(fd, &kChangingFile);
}

void note_opened_relative(int fd) {
  if (fd < 0 || !has_visited_view.load(std::memory_order_relaxed)) return;
  const KeptErrno kept;
  if (!is_small_file(fd) || Location(fd).changing_file() == nullptr) return;
  track(fd, &kChangingFile);
  renew(fd, 0);
}

void note_visit_to_view() { has_visited_view.store(true, std::memory_order_relaxed); }

void renew(int fd, off64_t offset) {
  const KeptErrno kept;
  const Location location(fd);
  const char* file = location.changing_file();
  if (file == nullptr) return untrack(fd);
  const off64_t position = lseek64(fd, 0, SEEK_CUR);
  if ((offset == kOwnOffset ? position : offset) != 0) return;
  const NoCancellation uninterrupted;
  refresh(file);
  if (!is_newest(fd, location.path())) {
    move_to_newest(fd, location.path(), position, offset == kOwnOffset);
  }
}

}  // namespace uhca::shim
