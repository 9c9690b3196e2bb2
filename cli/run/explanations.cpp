#include "cli/run/explanations.h"

#include <sys/timerfd.h>

#include "base/text.h"
#include "cli/command.h"

namespace uhca::cli {
namespace {

constexpr itimerspec kMoment{.it_value = {.tv_nsec = 250'000'000}};
constexpr u64 kLeastProbes = 3;
constexpr size_t kMostRemembered = 65'536;

// Replaces with '#' each word of the text that `varies` accepts.
std::string without_words(std::string_view text, bool (*varies)(std::string_view)) {
  std::string shape;
  while (!text.empty()) {
    const std::string_view word = take_until(text, " ");
    shape.append(varies(word) ? "#" : word).push_back(' ');
  }
  return shape;
}

// A line begins with "host0[1234]: " or "host0: ".
std::string_view source_of(std::string_view line) { return line.substr(0, line.find(": ")); }
std::string_view cause_of(std::string_view line) { return line.substr(source_of(line).size()); }

std::string repeat_key(std::string_view line) {
  const std::string_view node = source_of(line).substr(0, source_of(line).rfind('['));
  return std::string(node) + without_words(cause_of(line), [](std::string_view word) {
           return word.starts_with("0x");
         });
}

std::string probe_key(std::string_view line) {
  return without_words(cause_of(line), [](std::string_view word) {
    return word.find_first_of("0123456789") != std::string_view::npos;
  });
}

}  // namespace

Result<ExplanationWatch> ExplanationWatch::start(ipc::Channel channel) {
  Fd timer(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
  if (!timer) return fail_errno("cannot make a timer");
  TRY(channel.call(ipc::Op::kWatchExplanations));
  return ExplanationWatch(std::move(channel), std::move(timer));
}

std::vector<Sideline> ExplanationWatch::sidelines() {
  const auto end_moment = [this] {
    if (u64 expiries = 0; read(timer_.get(), &expiries, sizeof expiries) > 0) print_gathered();
    return true;
  };
  return {{channel_.fd(), [this] { return take_next(); }}, {timer_.get(), end_moment}};
}

// Returns false at the end of the explanations: an empty message, or the daemon's end.
bool ExplanationWatch::take_next() {
  const auto message = channel_.receive();
  if (!message || message->body.empty()) return false;
  if (gathered_.empty()) timerfd_settime(timer_.get(), 0, &kMoment, nullptr);
  gathered_.emplace_back(message->text());
  return true;
}

void ExplanationWatch::print_gathered() {
  std::map<std::pair<std::string_view, std::string>, u64> alike;
  for (const std::string& line : gathered_) ++alike[{source_of(line), probe_key(line)}];
  for (const std::string& line : gathered_) {
    const u64 together = alike[{source_of(line), probe_key(line)}];
    // The card's own explanations have no pid, and no program probes by failing a request.
    const bool is_probe = together >= kLeastProbes && source_of(line).ends_with(']');
    const std::string key = is_probe ? probe_key(line) : repeat_key(line);
    if (const auto found = printed_.find(key); found != printed_.end()) {
      ++found->second.count;
      continue;
    }
    report(is_probe ? fmt::format("{} (and {} more like it)", line, together - 1) : line);
    if (printed_.size() < kMostRemembered) printed_[key] = {line, is_probe ? together : 1, 1};
  }
  gathered_.clear();
}

void ExplanationWatch::finish() {
  if (ipc::send_within(channel_.fd(), {{ipc::Op::kWatchExplanations}}, 0) == 0) {
    while (take_next()) {
    }
  }
  print_gathered();
  for (const auto& [key, printed] : printed_) {
    if (printed.count > printed.shown)
      report(fmt::format("{} times{}", printed.count, cause_of(printed.line)));
  }
}

}  // namespace uhca::cli
