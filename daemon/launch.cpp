#include "daemon/launch.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "base/child.h"
#include "daemon/requests.h"

namespace uhca::daemon {
namespace {

// A real card's firmware may take two minutes to boot.
constexpr int kStartTimeoutMs = 300'000;

constexpr std::string_view kStarted = "\n";  // The daemon reports this, or else why it failed.

// The daemon closes what it inherited, or the reader of a shell's pipe would wait for it to exit.
void close_all_but(const std::set<int>& kept) {
  DIR* open_files = opendir("/proc/self/fd");
  if (open_files == nullptr) return;
  while (const dirent* entry = readdir(open_files)) {
    const int fd = static_cast<int>(std::strtol(entry->d_name, nullptr, 10));
    if (fd > STDERR_FILENO && fd != dirfd(open_files) && !kept.contains(fd)) close(fd);
  }
  closedir(open_files);
}

// The daemon leaves the terminal and the process group, whose signals are meant for the program.
Result<> detach(const RuntimeDirectory& directory, bool own_log) {
  setsid();
  umask(022);  // The runtime directory's own mode keeps other users out.
  prctl(PR_SET_NAME, "uhca-daemon");
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  signal(SIGCHLD, SIG_DFL);
  const Fd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  const Fd log(
      own_log ? openat(directory.lock(), kLogName, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644)
              : dup(STDERR_FILENO));
  if (!log && own_log) return fail_to_make(directory.path() + "/" + kLogName);
  if (chdir("/") != 0 || dup2(null.get(), STDIN_FILENO) < 0 ||
      dup2(null.get(), STDOUT_FILENO) < 0 || dup2(log.get(), STDERR_FILENO) < 0) {
    return fail_errno("cannot detach the daemon");
  }
  // Each client costs a few descriptors. The software fabric's shared memory is a huge file, and
  // takes much address space, though little of either is ever backed.
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_FSIZE, RLIMIT_AS}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0) {
      limit.rlim_cur = limit.rlim_max;
      setrlimit(resource, &limit);
    }
  }
  return {};
}

Result<Fd> catch_ending_signals() {
  sigset_t ending;
  sigemptyset(&ending);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&ending, number);
  sigprocmask(SIG_SETMASK, &ending, nullptr);
  Fd signals(signalfd(-1, &ending, SFD_CLOEXEC));
  if (!signals) return fail_errno("cannot catch signals");
  return signals;
}

void tell_parent(Fd parent, std::string_view report) {
  // This write fails if the parent has died, which the daemon learns from the lifeline.
  [[maybe_unused]] const ssize_t written = write(parent.get(), report.data(), report.size());
}

Result<> serve(Options options, const RuntimeDirectory& directory, const Fd& lifeline, Fd& parent) {
  std::set kept{directory.lock(), lifeline.get(), parent.get()};
  for (const auto& [node, files] : options.disks) {
    for (const storage::DiskFile& file : files) kept.insert(file.fd());
  }
  close_all_but(kept);
  const Fd signals = TRY(catch_ending_signals());
  FileLeases::block_signals();
  TRY(detach(directory, !lifeline));

  const auto loop = TRY(EventLoop::create());
  const auto stop = [&loop](u32) { loop->stop(); };
  const auto on_signal = TRY(loop->watch(signals.get(), EPOLLIN, stop));
  const auto on_orphaning =
      lifeline ? TRY(loop->watch(lifeline.get(), EPOLLIN, stop)) : EventLoop::Handle();
  options.is_private = static_cast<bool>(lifeline);
  const auto fabric = TRY(Fabric::start(*loop, std::move(options), directory.path(), dispatch));
  tell_parent(std::move(parent), kStarted);
  loop->run();
  return {};
}

}  // namespace

Result<pid_t> launch(Options options, RuntimeDirectory& directory, Fd lifeline) {
  Pipe report = TRY(Pipe::create());
  std::fflush(nullptr);
  const pid_t daemon = fork();
  if (daemon < 0) return fail_errno("cannot start the daemon");
  if (daemon == 0) {
    const auto served = serve(std::move(options), directory, lifeline, report.writer);
    directory.remove();
    if (!served) tell_parent(std::move(report.writer), served.error().message);
    std::exit(served ? EXIT_SUCCESS : EXIT_FAILURE);
  }

  report.writer.reset();
  pollfd ready{.fd = report.reader.get(), .events = POLLIN};
  const bool in_time = TEMP_FAILURE_RETRY(poll(&ready, 1, kStartTimeoutMs)) > 0;
  std::string text(in_time ? PIPE_BUF : 0, '\0');
  text.resize(std::max<ssize_t>(read(ready.fd, text.data(), text.size()), 0));
  if (text == kStarted) return daemon;

  const int status = reap(daemon, std::chrono::seconds(in_time ? 10 : 0));
  if (!in_time) return fail(ETIMEDOUT, "the daemon did not start in time");
  if (text.empty()) return fail(EIO, "the daemon {} as it started", describe_exit(status));
  return fail(EIO, "{}", text);
}

}  // namespace uhca::daemon
