#include "cli/strict_options.h"

#include "ipc/protocol.h"

namespace uhca::cli {

void StrictOptions::declare(Parser& parser) {
  parser.optional_value("--strict", "SEED", "1", seed,
                        "Take every liberty that a card may, and report each misuse");
  parser.option("--strict-ignore", "KINDS", ignored, "Do not report these kinds of misuse");
}

Result<std::optional<ipc::StrictSettings>> StrictOptions::resolve(
    std::optional<ipc::StrictSettings> inherited) const {
  if (seed.empty() && !inherited) {
    if (!ignored.empty()) return fail(EINVAL, "--strict-ignore goes with --strict");
    return std::nullopt;
  }
  ipc::StrictSettings settings = inherited.value_or(ipc::StrictSettings{});
  if (!seed.empty()) settings.seed = TRY(ipc::StrictSettings::parse_seed(seed));
  settings.ignored |= TRY(ipc::StrictSettings::parse_kinds(ignored));
  return settings;
}

void add_variables(const std::optional<ipc::StrictSettings>& settings,
                   std::vector<daemon::Variable>& environment) {
  if (!settings) return;
  environment.push_back({ipc::kStrictVariable, std::to_string(settings->seed)});
  environment.push_back({ipc::kIgnoredVariable, settings->ignored_kinds()});
}

}  // namespace uhca::cli
