// While a Screen lives, standard output shows the terminal's alternate screen. The terminal gets
// its own screen back at the end, and also when a signal kills or suspends the process.
#pragma once

#include <csignal>
#include <string>

namespace uhca::cli {

class Screen {
 public:
  Screen();
  Screen(const Screen&) = delete;
  ~Screen();

  static size_t rows();

  // Shows as much of these printable lines as fits the window.
  static void draw(std::string_view text);

  // A wait under this mask is interrupted when the screen needs drawing again.
  const sigset_t& waiting_mask() const { return mask_; }

 private:
  sigset_t mask_{};
};

}  // namespace uhca::cli
