#include "daemon/explanations.h"

#include <fmt/core.h>

#include <algorithm>

namespace uhca::daemon {

std::string Explanation::line() const {
  std::string text = client != 0 ? fmt::format("{}[{}]: {}", node, client, cause)
                                 : fmt::format("{}: {}", node, cause);
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

void Explanations::record(std::string_view node, pid_t client, std::string_view cause) {
  if (recent_.size() == kKept) recent_.pop_front();
  recent_.push_back({std::chrono::system_clock::now(), std::string(node), client,
                     std::string(cause.substr(0, kMaxCauseLength))});
  observers_.notify(recent_.back());
}

}  // namespace uhca::daemon
