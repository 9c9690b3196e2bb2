// Takes tokens from the front of a line. Blanks before a token do not matter.
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>
#include <string_view>

#include "base/types.h"

namespace uhca::model {

inline bool same_word(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, [](u8 x, u8 y) { return std::tolower(x) == std::tolower(y); });
}

class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  std::string_view rest() {
    while (skip(" ") || skip("\t")) continue;
    return rest_;
  }
  bool done() { return rest().empty(); }

  bool take(char symbol) { return !done() && skip({&symbol, 1}); }

  // Takes the letters at the front, of which there may be none.
  std::string_view word() {
    const auto text = rest();
    return advance(std::ranges::find_if(text, [](u8 c) { return std::isalpha(c) == 0; }) -
                   text.begin());
  }

  // Takes everything up to the next blank.
  std::string_view token() {
    const auto text = rest();
    return advance(std::min(text.find_first_of(" \t"), text.size()));
  }

  std::optional<u64> number(int base = 10) {
    const auto text = rest();
    u64 value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    if (error != std::errc{}) return std::nullopt;
    advance(end - text.data());
    return value;
  }

  std::optional<u64> hexadecimal() {
    if (!done() && !skip("0x")) skip("0X");
    return number(16);
  }

  std::optional<std::string_view> quoted() {
    if (!rest().starts_with('"')) return std::nullopt;
    const size_t end = rest_.find('"', 1);
    if (end == std::string_view::npos) return std::nullopt;
    return advance(end + 1).substr(1, end - 1);
  }

 private:
  bool skip(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  std::string_view advance(size_t length) {
    const auto taken = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace uhca::model
