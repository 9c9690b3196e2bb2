// A DiskFile is the open and locked file behind a disk.
#pragma once

#include <sys/stat.h>

#include "base/fd.h"
#include "base/result.h"
#include "daemon/srp/task.h"

namespace uhca::daemon::storage {

class DiskFile {
 public:
  // Changes nothing in the file. One that may not be written is opened for reading.
  static Result<DiskFile> open(const std::string& path);
  // Keeps other fabrics from the file while it is open, unless all of them only read it.
  Result<> lock() const;

  const std::string& path() const { return path_; }
  // Gives the absolute path that the file has now, to which Linux adds " (deleted)" if it has none.
  std::string present_path() const;
  int fd() const { return file_.get(); }
  u64 blocks() const { return status_.st_size / scsi::kBlockBytes; }
  bool is_read_only() const { return read_only_; }
  std::pair<dev_t, ino_t> inode() const { return {status_.st_dev, status_.st_ino}; }

  // Blocks until the access has ended, and returns 0 or an errno. That is ERANGE if the file no
  // longer has the range.
  int perform(const srp::FileAccess& access);

 private:
  DiskFile() = default;

  std::string path_;
  Fd file_;
  struct stat status_{};
  bool read_only_ = false;
  int flush_error_ = 0;
};

}  // namespace uhca::daemon::storage
