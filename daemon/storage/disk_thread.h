// A DiskThread reads, writes and flushes one file, so that a slow disk holds up neither the fabric
// nor another disk. It touches only that file and the memory of the access in hand.
//
// Accesses happen one at a time, in the order of their submission. So a flush covers every write
// before it, and a write of a channel that has closed cannot overtake one of a later login.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/event_loop.h"
#include "daemon/storage/disk_file.h"

namespace uhca::daemon::storage {

class DiskThread {
 public:
  using Done = std::function<void(int error)>;

  // Destroying it waits for the access in hand, and drops the others with no callback.
  static Result<std::unique_ptr<DiskThread>> start(EventLoop& loop, DiskFile& file);

  // The access's memory must last until the loop has called `done`.
  void submit(const srp::FileAccess& access, Done done);

 private:
  explicit DiskThread(DiskFile& file) : file_(file) {}
  void work(const std::stop_token& stop);
  void report();

  DiskFile& file_;
  Fd finished_;  // The thread signals this eventfd after each access.
  EventLoop::Handle watch_;
  std::deque<Done> callbacks_;  // Only the loop uses these.

  std::mutex mutex_;  // It guards the two queues.
  std::condition_variable_any submitted_;
  std::deque<srp::FileAccess> waiting_;
  std::vector<int> results_;
  std::jthread thread_;
};

}  // namespace uhca::daemon::storage
