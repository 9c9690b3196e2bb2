// Where the cause of a refusal goes: `uhca status` and `uhca run --explain`.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace uhca::verbs {

class Explainer {
 public:
  // A refused post calls this, so it must not wait for the daemon or for another thread.
  virtual void explain(std::string_view cause) = 0;

  // Explains without allocating, and returns `code`.
  template <class... Args>
  int refuse(int code, fmt::format_string<Args...> format, Args&&... args) {
    std::array<char, 384> text;
    const size_t size =
        fmt::vformat_to_n(text.data(), text.size(), format, fmt::make_format_args(args...)).size;
    explain({text.data(), std::min(size, text.size())});
    return code;
  }

 protected:
  ~Explainer() = default;
};

}  // namespace uhca::verbs
