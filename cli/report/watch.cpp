#include "cli/report/watch.h"

#include <fmt/chrono.h>
#include <poll.h>

#include <algorithm>
#include <deque>

#include "cli/report/changes.h"
#include "cli/report/json.h"
#include "cli/report/output.h"
#include "cli/report/problems.h"
#include "cli/report/render.h"
#include "cli/report/screen.h"
#include "cli/report/survey.h"
#include "cli/report/table.h"

namespace uhca::cli {
namespace {

// The daemon also moves packets, so it rests this many times as long as a report took it.
constexpr int kRestPerReport = 9;
constexpr size_t kMostBusyPorts = 10;
constexpr size_t kMostEventsKept = 100;

// "2026-03-01T12:00:00.250Z"
std::string time_now() {
  const auto milliseconds = std::chrono::system_clock::now().time_since_epoch() / 1ms;
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(milliseconds / 1000), milliseconds % 1000);
}

std::string time_of_day(const Changes& changes) {
  return changes.time.substr(changes.time.find('T') + 1, std::size("00:00:00") - 1);
}

std::string rate_table(const Changes& changes, size_t most_rows) {
  Table table({"PORT", "SENT", "RECEIVED", "PACKETS OUT", "PACKETS IN"});
  for (const PortActivity& port : changes.ports) {
    if (port.sent_bytes_per_second + port.received_bytes_per_second == 0) break;
    if (most_rows == 0) break;
    --most_rows;
    table.add({fmt::format("{}:{}", port.node, port.port),
               in_bytes(port.sent_bytes_per_second) + "/s",
               in_bytes(port.received_bytes_per_second) + "/s",
               fmt::format("{}/s", port.sent_packets_per_second),
               fmt::format("{}/s", port.received_packets_per_second)});
  }
  return table.render("  ", SIZE_MAX);
}

class Watcher {
 public:
  Watcher(const FabricHandle& fabric, const WatchOptions& options, ipc::Channel lifeline)
      : fabric_(fabric), options_(options), lifeline_(std::move(lifeline)) {}

  Result<> run() {
    TRY(look());
    const char* terminal = std::getenv("TERM");
    if (!options_.json && isatty(STDOUT_FILENO) != 0 &&
        (terminal == nullptr || terminal != std::string_view("dumb"))) {
      screen_.emplace();
    }
    for (u64 views = 1;; ++views) {
      TRY(show(views == 1));
      if (views == options_.count) break;
      TRY(rest());
      TRY(look());
    }
    if (!screen_) return {};
    screen_.reset();  // The last view would go with the screen.
    return print(frame(Screen::rows()));
  }

 private:
  Failure gone() const { return fail(EIO, "the fabric in {} has gone", fabric_.directory()); }

  Result<> look() {
    const auto start = Clock::now();
    auto fetched = fetch_report(fabric_, Detail::kWithoutClients);
    // A daemon that is ending closes its connections one by one.
    if (!fetched && wait_for_end(1s, nullptr) > 0) return gone();
    status::Report report = TRY(std::move(fetched));
    const Duration cost = Clock::now() - start;

    report.problems = find_problems(report);
    if (!options_.names.empty()) {
      if (chosen_.empty()) chosen_ = TRY(match_nodes(report, options_.names));
      keep_only(report, chosen_);
    }
    const bool is_first = report_.nodes.empty();
    const double seconds = is_first ? 0 : (start - looked_) / 1ms / 1000.0;
    changes_ = compare_reports(is_first ? report : report_, report, seconds);
    changes_.time = time_now();
    report_ = std::move(report);
    looked_ = start;
    next_look_ = start + std::max(options_.interval, cost * (1 + kRestPerReport));
    return {};
  }

  int wait_for_end(Duration patience, const sigset_t* mask) const {
    pollfd end{.fd = lifeline_.fd(), .events = POLLIN};
    const timespec timeout{patience / 1s, (patience % 1s).count()};
    return ppoll(&end, 1, &timeout, mask);
  }

  Result<> rest() const {
    for (;;) {
      const int outcome = wait_for_end(std::max<Duration>(next_look_ - Clock::now(), {}),
                                       screen_ ? &screen_->waiting_mask() : nullptr);
      if (outcome > 0) return gone();
      if (outcome == 0) return {};
      if (errno != EINTR) return fail_errno("cannot wait for the next view");
      if (screen_) Screen::draw(frame(Screen::rows()));
    }
  }

  Result<> show(bool is_first) {
    if (options_.json) return print(to_json_line(changes_));
    if (!screen_) return print(is_first ? heading() : news());
    // A flood keeps its first events, which are the causes.
    const size_t kept = std::min(changes_.events.size(), kMostEventsKept);
    for (size_t index = kept; index-- > 0;) events_.push_front(event_line(changes_.events[index]));
    events_.resize(std::min(events_.size(), kMostEventsKept));
    Screen::draw(frame(Screen::rows()));
    return {};
  }

  static Result<> print(std::string_view text) {
    if (!write_whole(stdout, text)) return fail_errno("cannot write the status");
    return {};
  }

  std::string event_line(const Remark& event) const {
    return fmt::format("  {}  {}\n", time_of_day(changes_), printable(event.text));
  }

  std::string summary_line() const {
    return fmt::format("{}  {}\n", time_of_day(changes_), fabric_line(report_));
  }

  std::string heading() const {
    std::string text = summary_line();
    for (const std::string& line : manager_lines(report_))
      text += fmt::format("SM        {}\n", line);
    return text + problem_section(report_.problems, options_.all);
  }

  std::string news() const {
    std::string text = summary_line();
    for (const Remark& event : changes_.events)
      text += fmt::format("  {}\n", printable(event.text));
    return text + rate_table(changes_, options_.all ? SIZE_MAX : kMostBusyPorts);
  }

  // The events get up to half of the rows that the problems leave, and the rates get the rest.
  std::string frame(size_t rows) const {
    std::string text = heading();
    const auto rows_left = [&](size_t for_headings) {
      return rows - std::min<size_t>(rows, std::ranges::count(text, '\n') + for_headings);
    };
    const size_t events = std::min(events_.size(), (rows_left(2) + 1) / 2);
    if (events != 0) text += "\nEvents, the newest first\n";
    for (size_t index = 0; index < events; ++index) text += events_[index];
    if (changes_.seconds == 0) return text;
    const std::string rates = rate_table(changes_, std::max<size_t>(rows_left(3), 1));
    return text + fmt::format("\n{} in the last {:.1f} s\n{}",
                              rates.empty() ? "No traffic" : "Traffic", changes_.seconds, rates);
  }

  const FabricHandle& fabric_;
  const WatchOptions& options_;
  ipc::Channel lifeline_;  // Nothing is sent on it. It closes when the daemon goes.
  std::optional<Screen> screen_;
  std::vector<bool> chosen_;
  status::Report report_;
  Changes changes_;
  Clock::time_point looked_;
  Clock::time_point next_look_;
  std::deque<std::string> events_;  // The newest is the first.
};

}  // namespace

Result<> watch(const FabricHandle& fabric, const WatchOptions& options) {
  return Watcher(fabric, options, TRY(fabric.connect())).run();
}

}  // namespace uhca::cli
