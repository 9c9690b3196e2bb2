#include "ipc/strict.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "ipc/protocol.h"

namespace uhca::ipc {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

Result<u64> StrictSettings::parse_seed(std::string_view text) {
  if (const auto seed = parse_number<u64>(text)) return *seed;
  return fail(EINVAL, "'{}' is no seed for --strict: give a whole number, as in --strict=7", text);
}

Result<u64> StrictSettings::parse_kinds(std::string_view list) {
  u64 kinds = 0;
  while (!list.empty()) {
    const std::string_view name = take_until(list, ", ");
    const auto* found = std::ranges::find(hw::kMisuseNames, name);
    if (found != hw::kMisuseNames.end()) {
      kinds |= u64{1} << (found - hw::kMisuseNames.begin());
    } else if (!name.empty()) {
      return fail(EINVAL, "'{}' is no kind of misuse; there are {}", name,
                  fmt::join(hw::kMisuseNames, ", "));
    }
  }
  return kinds;
}

Result<std::optional<StrictSettings>> StrictSettings::from_environment() {
  if (variable(kStrictVariable).empty()) return std::nullopt;
  const Result<u64> seed = parse_seed(variable(kStrictVariable));
  const Result<u64> ignored = parse_kinds(variable(kIgnoredVariable));
  if (!seed) return fail(EINVAL, "{}: {}", kStrictVariable, seed.error().message);
  if (!ignored) return fail(EINVAL, "{}: {}", kIgnoredVariable, ignored.error().message);
  return StrictSettings{*seed, *ignored};
}

std::string StrictSettings::ignored_kinds() const {
  std::string list;
  for (size_t kind = 0; kind < hw::kMisuseNames.size(); ++kind) {
    if (ignores(static_cast<hw::Misuse>(kind)))
      list += fmt::format("{}{}", list.empty() ? "" : ",", hw::kMisuseNames[kind]);
  }
  return list;
}

RunIds enclosing_runs() {
  RunIds runs{};
  std::string_view list = variable(kRunsVariable);
  for (u64& run : runs) run = parse_number<u64>(take_until(list, ",")).value_or(0);
  return runs;
}

}  // namespace uhca::ipc
