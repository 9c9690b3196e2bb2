#include "cli/run/misuses.h"

#include <fmt/format.h>

#include <random>

#include "base/text.h"
#include "cli/command.h"

namespace uhca::cli {

Result<MisuseWatch> MisuseWatch::start(ipc::Channel channel,
                                       std::vector<daemon::Variable>& environment) {
  std::random_device source;
  std::vector runs{std::uniform_int_distribution<u64>(1)(source)};
  TRY(channel.call(ipc::Op::kWatchMisuses, bytes_of(runs[0])));
  std::ranges::copy_if(ipc::enclosing_runs(), std::back_inserter(runs), std::identity());
  environment.push_back({ipc::kRunsVariable, fmt::format("{}", fmt::join(runs, ","))});
  return MisuseWatch(std::move(channel));
}

void MisuseWatch::print(const ipc::MisuseReport& misuse) {
  const auto place_of = [this](const ipc::MisuseReport::Deed& deed) {
    const std::string place = places_.describe(deed);
    return place.empty() ? place : "; " + place;
  };
  const std::string place = place_of(misuse.deeds[0]);
  Line& line = lines_[printable(fmt::format("{}{}", misuse.kind.view(), place))];
  fingerprints_[misuse.fingerprint] = &line;
  if (misuse.is_for_outer_run != 0 || std::exchange(line.printed, true)) return;
  report(printable(fmt::format("misuse: {}: {} ({}{}{})", misuse.kind.view(), misuse.text.view(),
                               misuse.process.view(), place, place_of(misuse.deeds[1]))));
}

// Returns false at the end: the counts, or the daemon's death.
bool MisuseWatch::print_next() {
  const auto message = channel_.receive();
  if (!message) return false;
  if (message->op == ipc::Op::kMisuse) {
    if (const auto misuse = message->as<ipc::MisuseReport>()) print(*misuse);
    return true;
  }
  constexpr size_t kSize = sizeof(ipc::MisuseCount);
  for (ConstBytes rest = message->body; rest.size() >= kSize; rest = rest.subspan(kSize)) {
    const auto [fingerprint, count] = from_bytes<ipc::MisuseCount>(rest);
    if (fingerprints_.contains(fingerprint)) fingerprints_[fingerprint]->count += count;
  }
  return false;
}

size_t MisuseWatch::finish() {
  if (ipc::send_within(channel_.fd(), {{ipc::Op::kWatchMisuses}}, 0) == 0) {
    while (print_next()) {
    }
  }
  for (const auto& [what, line] : lines_) {
    if (line.printed && line.count > 1) report(fmt::format("{} times: {}", line.count, what));
  }
  return lines_.size();
}

}  // namespace uhca::cli
