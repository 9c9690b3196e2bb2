// Errors are values with context. They become a bare errno only at a C boundary.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <expected>
#include <string>
#include <utility>

namespace uhca {

struct Error {
  int code = 0;         // a positive errno
  std::string message;  // the thing, the cause and, where there is one, the cure
};

template <class T = void>
using Result = std::expected<T, Error>;
using Failure = std::unexpected<Error>;

namespace detail {
[[gnu::cold]] Failure fail(int code, fmt::string_view format, fmt::format_args args);
[[gnu::cold]] Failure fail_errno(fmt::string_view format, fmt::format_args args);
}  // namespace detail

template <class... Args>
Failure fail(int code, fmt::format_string<Args...> format, Args&&... args) {
  return detail::fail(code, format, fmt::make_format_args(args...));
}

// Fails with the current errno, and appends its text to the message.
template <class... Args>
Failure fail_errno(fmt::format_string<Args...> format, Args&&... args) {
  return detail::fail_errno(format, fmt::make_format_args(args...));
}

}  // namespace uhca

// Yields the value of a Result, or returns its error from the enclosing function.
#define TRY(...)                                             \
  ({                                                         \
    auto&& try_result = (__VA_ARGS__);                       \
    if (!try_result) [[unlikely]]                            \
      return std::unexpected(std::move(try_result).error()); \
    *std::move(try_result);                                  \
  })
