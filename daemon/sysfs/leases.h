// While the daemon holds a write lease (fcntl's F_SETLEASE) on a file, the kernel makes any process
// that opens the file wait, and tells the daemon by a signal.
#pragma once

#include <csignal>

#include "base/event_loop.h"

namespace uhca::daemon {

class FileLeases {
 public:
  // Call this before any other thread starts, as DPDK's do, or a lease's signal would kill it.
  static sigset_t block_signals();
  // The signals go to the whole process, so everyone shares one FileLeases.
  static Result<std::shared_ptr<FileLeases>> share(EventLoop& loop);

  // Nobody else may have the file open. `wanted` is called when someone waits to open it.
  Result<> take(const Fd& file, std::function<void()> wanted);
  // Lets those who wait go on. Call it before closing the file.
  void release(const Fd& file);

 private:
  void read_signals();
  void tell_if_wanted(int fd);

  Fd signals_;
  EventLoop::Handle watch_;
  std::map<int, std::function<void()>> holders_;
};

}  // namespace uhca::daemon
