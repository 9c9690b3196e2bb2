// How firmware says no: a status, and a syndrome that names the check.
#pragma once

#include "base/result.h"
#include "hw/layout/command.h"

namespace uhca::model {

struct Refusal {
  hw::Status status{};
  u32 syndrome = 0;
  std::string reason;  // A card's maker would look this up from the syndrome.
};

template <class T = void>
using Checked = std::expected<T, Refusal>;
using Refused = std::unexpected<Refusal>;

[[gnu::cold]] Refused make_refusal(hw::Status status, fmt::string_view format,
                                   fmt::format_args args);

template <class... Args>
Refused refuse(hw::Status status, fmt::format_string<Args...> format, Args&&... args) {
  return make_refusal(status, format, fmt::make_format_args(args...));
}

Checked<> in_range(const char* field, u64 value, u64 least, u64 most);
inline Checked<> at_most(const char* field, u64 value, u64 most) {
  return in_range(field, value, 0, most);
}
inline Checked<> must_be(const char* field, u64 value, u64 only) {
  return in_range(field, value, only, only);
}
inline Checked<> must_be_zero(const char* field, u64 value) { return must_be(field, value, 0); }
// Refuses a mask with a bit that `allowed` lacks.
Checked<> only_bits(const char* field, u64 value, u64 allowed);

// Turns an error from the adapter's tables into a refusal of the command.
template <class T>
Checked<T> from_hardware(Result<T> result) {
  if (!result) {
    const bool full = result.error().code == ENOMEM;
    return refuse(full ? hw::Status::kLimitExceeded : hw::Status::kBadParameter, "{}",
                  result.error().message);
  }
  if constexpr (std::is_void_v<T>) {
    return {};
  } else {
    return *std::move(result);
  }
}

}  // namespace uhca::model
