// Prints the misuses of the program of a strict `uhca run`, each once.
#pragma once

#include "cli/program.h"
#include "cli/run/places.h"
#include "ipc/client/channel.h"

namespace uhca::cli {

// A program that exits with 0 after a misuse gives this. ThreadSanitizer has the same.
inline constexpr int kMisuseStatus = 66;

class MisuseWatch {
 public:
  // Adds to the environment the variable that leads a program's misuses here.
  static Result<MisuseWatch> start(ipc::Channel channel,
                                   std::vector<daemon::Variable>& environment);

  Sideline sideline() {
    return {channel_.fd(), [this] { return print_next(); }};
  }

  // Prints the last misuses, and the counts of those that came again. Returns how many there were,
  // repeats aside.
  size_t finish();

 private:
  struct Line {
    u64 count = 0;
    bool printed = false;
  };

  explicit MisuseWatch(ipc::Channel channel) : channel_(std::move(channel)) {}
  bool print_next();
  void print(const ipc::MisuseReport& misuse);

  ipc::Channel channel_;
  Places places_;
  // A compiler may copy a call, so the key is the kind and the place as the user sees it.
  std::map<std::string, Line> lines_;
  std::map<u64, Line*> fingerprints_;
};

}  // namespace uhca::cli
