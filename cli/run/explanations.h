// Prints the explanations of `uhca run --explain`, folded so that a real cause stands out.
//
// A *repeat* differs from an earlier line only in its process and its hexadecimal numbers. A
// *probe* is one of several refusals in a moment that differ only in their numbers, as when a
// library looks for a limit. Each is printed once, and counted.
#pragma once

#include <map>

#include "cli/program.h"
#include "ipc/client/channel.h"

namespace uhca::cli {

class ExplanationWatch {
 public:
  static Result<ExplanationWatch> start(ipc::Channel channel);

  std::vector<Sideline> sidelines();
  // Prints the last explanations, and the counts of those that came again.
  void finish();

 private:
  struct Printed {
    std::string line;
    u64 shown = 0;  // The line stood for this many,
    u64 count = 0;  // and this many have come in all.
  };

  ExplanationWatch(ipc::Channel channel, Fd timer)
      : channel_(std::move(channel)), timer_(std::move(timer)) {}
  bool take_next();
  void print_gathered();

  ipc::Channel channel_;
  Fd timer_;
  std::vector<std::string> gathered_;  // These have come in the present moment.
  std::map<std::string, Printed> printed_;
};

}  // namespace uhca::cli
