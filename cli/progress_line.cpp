#include "cli/progress_line.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>

namespace uhca::cli {
namespace {

constexpr Duration kNoticeable = 1s;
constexpr int kRepaintMs = 200;
constexpr size_t kUsualColumns = 80;

// A line that wrapped could not be rewritten.
void paint_line(std::string_view line) {
  winsize size{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  const size_t columns = size.ws_col != 0 ? size.ws_col : kUsualColumns;
  dprintf(STDERR_FILENO, "\r%s\033[K", std::string(line.substr(0, columns - 1)).c_str());
}

// Shows the latest text from the socket until it closes.
void keep_painting(int texts, Clock::time_point start) {
  std::string text;
  std::string painted;
  for (pollfd ready{.fd = texts, .events = POLLIN};;) {
    if (poll(&ready, 1, kRepaintMs) > 0) {
      std::array<char, 256> message;
      const ssize_t length = read(texts, message.data(), message.size());
      if (length <= 0) break;
      text.assign(message.data(), length);
    }
    const Duration waited = Clock::now() - start;
    const std::string line = fmt::format("uhca: {} ({} s)", text, waited / 1s);
    if (waited >= kNoticeable && std::exchange(painted, line) != line) paint_line(line);
  }
  if (!painted.empty()) paint_line("");
}

}  // namespace

ProgressLine::ProgressLine(Clock::time_point start, std::string_view text) {
  std::array<int, 2> ends{};
  if (isatty(STDERR_FILENO) == 0 ||
      socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return;
  }
  texts_ = Fd(ends[0]);
  const Fd painters_end(ends[1]);
  show(text);
  const auto child = fork_dependent();
  if (child && *child == 0) {
    dup2(painters_end.get(), STDIN_FILENO);
    closefrom(STDERR_FILENO + 1);
    keep_painting(STDIN_FILENO, start);
    _exit(EXIT_SUCCESS);
  }
  painter_ = child.value_or(0);
}

ProgressLine::~ProgressLine() {
  if (painter_ == 0) return;
  shutdown(texts_.get(), SHUT_WR);
  reap(painter_, 1s);
}

void ProgressLine::show(std::string_view text) const {
  if (texts_) send(texts_.get(), text.data(), text.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace uhca::cli
