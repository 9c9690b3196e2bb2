#include "base/result.h"

#include <array>

namespace uhca::detail {

Failure fail(int code, fmt::string_view format, fmt::format_args args) {
  return Failure(Error{code, fmt::vformat(format, args)});
}

Failure fail_errno(fmt::string_view format, fmt::format_args args) {
  const int code = errno;
  std::array<char, 128> text;
  return Failure(
      Error{code, fmt::vformat(format, args) + ": " + strerror_r(code, text.data(), text.size())});
}

}  // namespace uhca::detail
