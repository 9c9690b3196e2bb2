#include "cli/report/screen.h"

#include <sys/ioctl.h>

#include "base/kept_errno.h"
#include "base/text.h"
#include "cli/report/table.h"

namespace uhca::cli {
namespace {

// These also hide the cursor, and keep a line with wide characters from wrapping.
constexpr std::string_view kEnterScreen = "\033[?1049h\033[?25l\033[?7l";
constexpr std::string_view kLeaveScreen = "\033[?7h\033[?25h\033[?1049l";

constexpr std::array kLeavingSignals{SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP};
constexpr std::array kRedrawingSignals{SIGWINCH, SIGCONT};

void send_to_terminal(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(STDOUT_FILENO, text.data(), text.size()));
    if (written <= 0) return;
    text.remove_prefix(written);
  }
}

// The signal then does what it would have done. Only a suspended process comes back from that.
void leave_screen_for(int number) {
  const KeptErrno kept;
  send_to_terminal(kLeaveScreen);
  sigset_t just_it;
  sigemptyset(&just_it);
  sigaddset(&just_it, number);
  signal(number, SIG_DFL);
  sigprocmask(SIG_UNBLOCK, &just_it, nullptr);
  raise(number);
  if (number != SIGTSTP) _exit(128 + number);  // A container's first process cannot be killed so.
  signal(number, leave_screen_for);
  send_to_terminal(kEnterScreen);
}

// Leaves alone a signal that the caller had us ignore.
void handle_leaving_signals(sighandler_t handler) {
  for (const int number : kLeavingSignals) {
    if (signal(number, handler) == SIG_IGN) signal(number, SIG_IGN);
  }
}

winsize window_size() {
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  return size.ws_row != 0 && size.ws_col != 0 ? size : winsize{.ws_row = 24, .ws_col = 80};
}

}  // namespace

Screen::Screen() {
  sigset_t redrawing;
  sigemptyset(&redrawing);
  for (const int number : kRedrawingSignals) {
    sigaddset(&redrawing, number);
    signal(number, [](int) {});
  }
  sigprocmask(SIG_BLOCK, &redrawing, &mask_);
  handle_leaving_signals(leave_screen_for);
  send_to_terminal(kEnterScreen);
}

Screen::~Screen() {
  send_to_terminal(kLeaveScreen);
  handle_leaving_signals(SIG_DFL);
  sigprocmask(SIG_SETMASK, &mask_, nullptr);
}

size_t Screen::rows() { return window_size().ws_row; }

void Screen::draw(std::string_view text) {
  const winsize size = window_size();
  std::string frame = "\033[H";
  for (size_t row = 0; row < size.ws_row; ++row) {
    frame += row == 0 ? "\033[K" : "\r\n\033[K";
    frame += clipped(take_until(text, "\n"), size.ws_col);
  }
  send_to_terminal(frame);
}

}  // namespace uhca::cli
