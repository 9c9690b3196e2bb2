#include "cli/vm/relay.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <optional>
#include <sstream>

#include "base/child.h"

namespace uhca::cli {
namespace {

constexpr Duration kBootPatience = 10min;
constexpr size_t kConsoleKept = 4096;

// What can be read now; empty at the end of the file.
std::string read_some(int fd) {
  std::string text(size_t{64} << 10, '\0');
  text.resize(std::max<ssize_t>(read(fd, text.data(), text.size()), 0));
  return text;
}

Result<> write_all(int fd, std::string_view text) {
  while (!text.empty()) {
    pollfd room{.fd = fd, .events = POLLOUT};  // the descriptor may be non-blocking
    poll(&room, 1, -1);
    const ssize_t written = write(fd, text.data(), text.size());
    if (written < 0 && errno != EAGAIN) return fail_errno("cannot pass on the guest's output");
    text.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return {};
}

struct ProgramEnd {
  int status = 0;
  std::array<u64, 2> bytes{};  // that it wrote to its output and its errors
};

class Relay {
 public:
  Relay(Qemu& qemu, bool show_console) : qemu_(qemu), show_console_(show_console) {}

  Result<int> run(int daemon, int signals) {
    const Clock::time_point boot_deadline = Clock::now() + kBootPatience;
    for (;;) {
      if (const auto end = program_end(); end && end->bytes == passed_on_) {
        return W_EXITCODE(end->status, 0);
      }
      if (!ready() && Clock::now() > boot_deadline) {
        return failure(fmt::format("the guest did not start in {} minutes", kBootPatience / 1min));
      }
      std::array watched{
          pollfd{signals, POLLIN},
          pollfd{daemon, POLLIN},
          input_to_watch(),
          pollfd{socket(GuestSocket::kOutput), POLLIN},
          pollfd{socket(GuestSocket::kErrors), POLLIN},
          pollfd{socket(GuestSocket::kStatus), POLLIN},
          pollfd{socket(GuestSocket::kConsole), POLLIN},
      };
      poll(watched.data(), watched.size(), ready() ? -1 : 1000);
      if (signalfd_siginfo info{}; read(signals, &info, sizeof info) > 0) {
        return W_EXITCODE(0, static_cast<int>(info.ssi_signo));
      }
      if (watched[1].revents != 0) return fail(EIO, "the fabric stopped under the guest");
      if (watched[2].revents != 0) pass_input();
      if (watched[3].revents != 0) TRY(pass_output(GuestSocket::kOutput, STDOUT_FILENO));
      if (watched[4].revents != 0) TRY(pass_output(GuestSocket::kErrors, STDERR_FILENO));
      if (watched[5].revents != 0) status_ += take(GuestSocket::kStatus);
      if (watched[6].revents != 0) TRY(read_console());
    }
  }

 private:
  int socket(GuestSocket which) { return qemu_.socket(which).get(); }
  bool ready() const { return !status_.empty(); }

  std::string take(GuestSocket which) {
    std::string text = read_some(socket(which));
    if (text.empty()) qemu_.socket(which).reset();
    return text;
  }

  std::optional<ProgramEnd> program_end() const {
    std::istringstream words(status_);
    std::string ready;
    std::string exit;
    ProgramEnd end;
    words >> ready >> exit >> end.status >> end.bytes[0] >> end.bytes[1];
    return words && status_.ends_with('\n') ? std::optional(end) : std::nullopt;
  }

  // A job in the background must not read its terminal.
  pollfd input_to_watch() {
    if (!unsent_.empty()) return {socket(GuestSocket::kInput), POLLOUT};
    const pid_t foreground = tcgetpgrp(STDIN_FILENO);
    const bool readable = ready() && !input_ended_ && (foreground < 0 || foreground == getpgrp());
    return {readable ? STDIN_FILENO : -1, POLLIN};
  }

  void pass_input() {
    if (unsent_.empty()) unsent_ = read_some(STDIN_FILENO);
    if (unsent_.empty()) {
      input_ended_ = true;
      shutdown(socket(GuestSocket::kInput), SHUT_WR);
      return;
    }
    const ssize_t sent = send(socket(GuestSocket::kInput), unsent_.data(), unsent_.size(),
                              MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0) unsent_.erase(0, sent);
  }

  Result<> pass_output(GuestSocket from, int to) {
    const std::string text = take(from);
    passed_on_[to - STDOUT_FILENO] += text.size();
    const Result<> written = write_all(to, text);
    // The SIGPIPE that is now pending ends uhca, as it would have ended the program.
    return !written && written.error().code == EPIPE ? Result<>() : written;
  }

  // The console is the last thing to close when QEMU ends.
  Result<> read_console() {
    const std::string text = take(GuestSocket::kConsole);
    if (text.empty()) {
      const int status = qemu_.stop(5s);
      if (WIFSIGNALED(status)) {
        return failure("QEMU crashed, through no fault of the program: it " + describe_exit(status),
                       ready() ? EIO : kCrashedInBoot);
      }
      if (status != 0) return failure("QEMU " + describe_exit(status));
      return failure(ready() ? "the guest went down under the program"
                             : "the guest failed to start");
    }
    if (show_console_) return write_all(STDERR_FILENO, text);
    console_ += text;
    console_.erase(0, console_.size() - std::min(console_.size(), kConsoleKept));
    return {};
  }

  Failure failure(const std::string& what, int code = EIO) const {
    return fail(code, "{}{}{}", what, console_.empty() ? "" : "; its console ends with:\n",
                console_);
  }

  Qemu& qemu_;
  bool show_console_;
  bool input_ended_ = false;
  std::string unsent_;
  std::string status_;
  std::string console_;
  std::array<u64, 2> passed_on_{};
};

}  // namespace

Result<int> relay(Qemu& qemu, int daemon, bool show_console) {
  sigset_t endings;
  sigemptyset(&endings);
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM}) sigaddset(&endings, number);
  sigprocmask(SIG_BLOCK, &endings, nullptr);
  const Fd signals(signalfd(-1, &endings, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals) return fail_errno("cannot catch signals");
  return Relay(qemu, show_console).run(daemon, signals.get());
}

}  // namespace uhca::cli
