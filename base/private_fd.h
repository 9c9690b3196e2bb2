// Descriptors of ours in the table of a program that has loaded us. The program may have closed its
// standard streams and still use their numbers, and it may close our descriptors and reuse theirs.
// The shim includes this, so it needs only libc, and it calls nothing that the shim redirects.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/fd.h"
#include "base/kept_errno.h"

namespace uhca {

inline constexpr int kFirstPrivateFd = STDERR_FILENO + 1;

// While this lives, no new descriptor gets the number of a closed standard stream. Linux always
// gives the lowest free number, so each of those is filled with a placeholder, on which read, write
// and poll fail just as they do on a closed descriptor. The scope should be one system call.
class StandardNumbersHeld {
 public:
  StandardNumbersHeld() {
    const KeptErrno kept;
    // Another thread's placeholder may go at any moment, so this thread waits to have its own. The
    // wait has an end because a fork can leave a placeholder with no owner.
    for (int attempt = 0; !hold_all() && attempt < kAttempts; ++attempt) {
      release();
      const timespec pause{.tv_nsec = 20'000};
      syscall(SYS_nanosleep, &pause, nullptr);
    }
  }
  StandardNumbersHeld(const StandardNumbersHeld&) = delete;
  ~StandardNumbersHeld() {
    const KeptErrno kept;
    release();
  }

 private:
  static constexpr int kAttempts = 1000;
  static constexpr int kPlaceholderFlags = O_PATH | O_DIRECTORY | O_NOFOLLOW;

  static bool is_placeholder(int fd) { return fcntl(fd, F_GETFL) == kPlaceholderFlags; }

  // Returns false if another thread holds one of the numbers.
  bool hold_all() {
    std::array<pollfd, kFirstPrivateFd> streams{{{.fd = 0}, {.fd = 1}, {.fd = 2}}};
    const timespec at_once{};
    syscall(SYS_ppoll, streams.data(), streams.size(), &at_once, nullptr, 0);
    return std::ranges::all_of(streams, [this](const pollfd& stream) {
      return stream.revents != POLLNVAL || hold(stream.fd);
    });
  }

  bool hold(int number) {
    if (const int flags = fcntl(number, F_GETFL); flags >= 0) return flags != kPlaceholderFlags;
    const long fd = syscall(SYS_openat, AT_FDCWD, "/", kPlaceholderFlags | O_CLOEXEC);
    if (fd >= kFirstPrivateFd) syscall(SYS_close, fd);
    if (fd >= 0 && fd < kFirstPrivateFd) held_[fd] = true;
    return fd < 0 || fd == number;
  }

  void release() {
    for (int fd = 0; fd < kFirstPrivateFd; ++fd) {
      // The program may have put a file of its own there with dup2.
      if (std::exchange(held_[fd], false) && is_placeholder(fd)) syscall(SYS_close, fd);
    }
  }

  std::array<bool, kFirstPrivateFd> held_{};
};

// Takes a new descriptor, and moves it if it has a standard stream's number. The result is empty,
// with errno set, if `fd` is negative or no other number is free.
inline Fd above_standard_streams(int fd) {
  Fd given(fd);
  if (fd < 0 || fd >= kFirstPrivateFd) return given;
  Fd moved(fcntl(fd, F_DUPFD_CLOEXEC, kFirstPrivateFd));
  if (!moved) errno = EMFILE;
  return moved;
}

// Runs a system call that makes a descriptor, and keeps that off 0, 1 and 2.
template <class Make>
Fd make_private_fd(Make make) {
  const StandardNumbersHeld held;
  return above_standard_streams(make());
}

// Recognises an open file again, whatever has happened to its number in between.
class FileIdentity {
 public:
  FileIdentity() = default;
  explicit FileIdentity(int fd) {
    const KeptErrno kept;
    struct stat status{};
    if (syscall(SYS_fstat, fd, &status) != 0) return;
    device_ = status.st_dev;
    inode_ = status.st_ino;
    // The program's own /dev/null or eventfd may have the same inode as a file of ours. So such a
    // file is marked by its I/O signal, which means nothing without O_ASYNC.
    marked_ = !S_ISSOCK(status.st_mode) && fcntl(fd, F_SETSIG, kMark) == 0;
  }

  bool is_at(int fd) const {
    const KeptErrno kept;
    struct stat status{};
    return syscall(SYS_fstat, fd, &status) == 0 && status.st_dev == device_ &&
           status.st_ino == inode_ && (!marked_ || fcntl(fd, F_GETSIG) == kMark);
  }

 private:
  static constexpr int kMark = SIGSTKFLT;

  dev_t device_ = 0;
  ino_t inode_ = 0;
  bool marked_ = false;
};

// The owner of a descriptor that outlasts the call which made it.
class CheckedFd {
 public:
  explicit CheckedFd(Fd fd) : identity_(fd.get()), fd_(std::move(fd)) {}
  CheckedFd(CheckedFd&&) noexcept = default;
  CheckedFd& operator=(CheckedFd&& other) noexcept {
    std::swap(identity_, other.identity_);
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~CheckedFd() {
    if (fd_ && get() < 0) fd_.release();
  }

  // Gives -1 once the program has closed the descriptor, so that a system call fails with EBADF.
  int get() const { return identity_.is_at(fd_.get()) ? fd_.get() : -1; }

 private:
  FileIdentity identity_;
  Fd fd_;
};

}  // namespace uhca
