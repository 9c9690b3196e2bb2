#include "daemon/sysfs/leases.h"

#include <fcntl.h>
#include <sys/signalfd.h>

namespace uhca::daemon {

// A real-time signal names its file. When too many are queued, the kernel sends SIGIO instead.
sigset_t FileLeases::block_signals() {
  sigset_t breaks;
  sigemptyset(&breaks);
  for (const int number : {SIGRTMIN, SIGIO}) sigaddset(&breaks, number);
  sigprocmask(SIG_BLOCK, &breaks, nullptr);
  return breaks;
}

Result<std::shared_ptr<FileLeases>> FileLeases::share(EventLoop& loop) {
  static std::weak_ptr<FileLeases> shared;
  if (auto leases = shared.lock()) return leases;

  const sigset_t breaks = block_signals();
  auto leases = std::make_shared<FileLeases>();
  leases->signals_ = Fd(signalfd(-1, &breaks, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!leases->signals_) return fail_errno("cannot catch signals");
  leases->watch_ = TRY(loop.watch(leases->signals_.get(), EPOLLIN,
                                  [self = leases.get()](u32) { self->read_signals(); }));
  shared = leases;
  return leases;
}

Result<> FileLeases::take(const Fd& file, std::function<void()> wanted) {
  if (fcntl(file.get(), F_SETSIG, SIGRTMIN) != 0 || fcntl(file.get(), F_SETLEASE, F_WRLCK) != 0) {
    return fail_errno("its file system gives no leases; set UHCA_FABRIC or TMPDIR to a local one");
  }
  holders_[file.get()] = std::move(wanted);
  return {};
}

void FileLeases::release(const Fd& file) {
  if (holders_.erase(file.get()) != 0) fcntl(file.get(), F_SETLEASE, F_UNLCK);
}

// Each turn of the loop takes one signal, so that eager readers cannot starve the daemon's other
// work.
void FileLeases::read_signals() {
  signalfd_siginfo info{};
  if (read(signals_.get(), &info, sizeof info) != sizeof info) return;
  if (info.ssi_signo != SIGIO) return tell_if_wanted(info.ssi_fd);
  for (const auto& [fd, wanted] : std::map(holders_)) tell_if_wanted(fd);
}

// A signal may be about an earlier file that had this number.
void FileLeases::tell_if_wanted(int fd) {
  const auto holder = holders_.find(fd);
  if (holder == holders_.end() || fcntl(fd, F_GETLEASE) == F_WRLCK) return;
  const std::function<void()> wanted = holder->second;  // The call releases the original.
  wanted();
}

}  // namespace uhca::daemon
