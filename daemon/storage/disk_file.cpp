#include "daemon/storage/disk_file.h"

#include <fcntl.h>

#include <filesystem>

#include "base/text.h"

namespace uhca::daemon::storage {
namespace {

Failure fail_to_open(const std::string& name) {
  if (errno == EMFILE) return fail(EMFILE, "each disk needs an open file: raise `ulimit -n`");
  return fail_errno("cannot open {}", name);
}

}  // namespace

Result<DiskFile> DiskFile::open(const std::string& path) {
  DiskFile disk;
  disk.path_ = path;
  const std::string name = printable(path);
  // Opening a device or a pipe can have effects, so we look at the file before we open it.
  const Fd found(::open(path.c_str(), O_PATH | O_CLOEXEC));
  if (!found && errno == ENOENT)
    return fail(ENOENT, "there is no file {}: make one with `truncate -s 1G FILE`", name);
  if (!found || fstat(found.get(), &disk.status_) != 0) return fail_to_open(name);
  const struct stat& status = disk.status_;
  if (!S_ISREG(status.st_mode)) {
    return fail(EINVAL, "{} is {}: give the disk's image", name,
                S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
  }
  if (status.st_size == 0)
    return fail(EINVAL, "{} is empty: give it a size with `truncate -s 1G FILE`", name);
  if (status.st_size % scsi::kBlockBytes != 0) {
    return fail(EINVAL,
                "{0} has {1} bytes, which is no multiple of the block's {2}: round it up with "
                "`truncate -s %{2} FILE`",
                name, status.st_size, scsi::kBlockBytes);
  }

  // Root could write a file that its mode protects, and must not.
  const std::string same = fmt::format("/proc/self/fd/{}", found.get());
  disk.read_only_ =
      (status.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) == 0 || eaccess(same.c_str(), W_OK) != 0;
  const Fd file(::open(same.c_str(), (disk.read_only_ ? O_RDONLY : O_RDWR) | O_CLOEXEC));
  // In the place of a standard stream that is closed, the file would get our messages.
  if (file) disk.file_.reset(fcntl(file.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  if (!disk.file_) return fail_to_open(name);
  return disk;
}

// QEMU locks its images in the same way, so the two keep out of each other's.
Result<> DiskFile::lock() const {
  struct flock whole{.l_type = static_cast<short>(read_only_ ? F_RDLCK : F_WRLCK)};
  if (fcntl(fd(), F_OFD_SETLK, &whole) == 0) return {};
  if (errno != EAGAIN && errno != EACCES) return fail_errno("cannot lock {}", printable(path_));
  return fail(EBUSY, "{} is in use by another fabric or program: stop that, or serve a copy",
              printable(path_));
}

std::string DiskFile::present_path() const {
  std::error_code ignored;
  return std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", fd()), ignored);
}

int DiskFile::perform(const srp::FileAccess& access) {
  using enum srp::FileAccess::Kind;
  if (access.kind == kFlush) {
    if (read_only_) return 0;  // Its file system may refuse to flush at all.
    // Linux reports lost writes once and then forgets them, so a later success would be a lie.
    if (flush_error_ == 0 && TEMP_FAILURE_RETRY(fdatasync(fd())) != 0) flush_error_ = errno;
    return flush_error_;
  }
  const u64 end = access.offset + access.memory.size();
  for (Bytes rest = access.memory; !rest.empty();) {
    struct stat now{};
    if (fstat(fd(), &now) != 0) return errno;
    if (end > static_cast<u64>(now.st_size)) return ERANGE;
    const auto offset = static_cast<off_t>(end - rest.size());
    const ssize_t moved = access.kind == kRead ? pread(fd(), rest.data(), rest.size(), offset)
                                               : pwrite(fd(), rest.data(), rest.size(), offset);
    if (moved <= 0) return moved == 0 ? ERANGE : errno;
    rest = rest.subspan(moved);
  }
  return 0;
}

}  // namespace uhca::daemon::storage
