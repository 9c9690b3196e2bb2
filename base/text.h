// These read text from files and from the command line.
#pragma once

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <string>

#include "base/fd.h"
#include "base/result.h"

namespace uhca {

// Removes from `text` its first item and the separator that ends it, and returns the item.
inline std::string_view take_until(std::string_view& text, std::string_view separators) {
  const std::string_view item = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(item.size() + 1, text.size()));
  return item;
}

inline std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

// Replaces the control characters, on which a terminal would act.
inline std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

// Gives nothing unless the whole of `text` is a number that fits in a T.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && end == text.end() ? std::optional(value) : std::nullopt;
}

// Reads a file or a pipe.
inline Result<std::string> read_file(const std::string& path, size_t most_mebibytes) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes;
  for (std::array<char, 4096> block; bytes.size() <= most_mebibytes << 20;) {
    const ssize_t length =
        file ? TEMP_FAILURE_RETRY(::read(file.get(), block.data(), block.size())) : -1;
    if (length < 0) return fail_errno("cannot read {}", path);
    if (length == 0) return bytes;
    bytes.append(block.data(), length);
  }
  return fail(EFBIG, "{} is longer than {} MiB", path, most_mebibytes);
}

// Reads up to 16 MiB that the kernel or a program wrote, and leaves out the last newline. For the
// files that users write, see text_file.h.
inline Result<std::string> read_text_file(const std::string& path) {
  std::string text = TRY(read_file(path, 16));
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

}  // namespace uhca
