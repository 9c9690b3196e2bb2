#include "daemon/storage/disk_thread.h"

#include <sys/eventfd.h>

#include "base/blocked_signals.h"

namespace uhca::daemon::storage {

Result<std::unique_ptr<DiskThread>> DiskThread::start(EventLoop& loop, DiskFile& file) {
  std::unique_ptr<DiskThread> made(new DiskThread(file));
  DiskThread* self = made.get();
  self->finished_.reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!self->finished_) return fail_errno("cannot make an eventfd for the disk's thread");
  self->watch_ = TRY(loop.watch(self->finished_.get(), EPOLLIN, [self](u32) { self->report(); }));
  // The new thread inherits this mask, and so leaves every signal to the loop.
  const BlockedSignals blocked;
  try {
    self->thread_ = std::jthread([self](const std::stop_token& stop) { self->work(stop); });
  } catch (const std::system_error& error) {
    return fail(error.code().value(), "cannot start the disk's thread: {}", error.what());
  }
  return made;
}

void DiskThread::submit(const srp::FileAccess& access, Done done) {
  callbacks_.push_back(std::move(done));
  const std::lock_guard lock(mutex_);
  waiting_.push_back(access);
  submitted_.notify_one();
}

void DiskThread::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (submitted_.wait(lock, stop, [this] { return !waiting_.empty(); }) &&
         !stop.stop_requested()) {
    const srp::FileAccess access = waiting_.front();
    waiting_.pop_front();
    lock.unlock();
    const int error = file_.perform(access);
    lock.lock();
    results_.push_back(error);
    eventfd_write(finished_.get(), 1);
  }
}

void DiskThread::report() {
  eventfd_t count = 0;
  eventfd_read(finished_.get(), &count);
  std::unique_lock lock(mutex_);
  const std::vector<int> results = std::exchange(results_, {});
  lock.unlock();
  for (const int error : results) {
    const Done done = std::move(callbacks_.front());
    callbacks_.pop_front();
    done(error);
  }
}

}  // namespace uhca::daemon::storage
