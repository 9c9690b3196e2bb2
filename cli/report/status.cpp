#include "base/text.h"
#include "cli/report/output.h"
#include "cli/report/render.h"
#include "cli/report/survey.h"
#include "cli/report/watch.h"

namespace uhca::cli {
namespace {

Result<Duration> parse_interval(const std::string& text) {
  constexpr double kLeastSeconds = 0.01;
  constexpr double kMostSeconds = 86'400;
  std::string_view number = text;
  const bool is_milli = number.ends_with("ms");
  if (number.ends_with('s')) number.remove_suffix(is_milli ? 2 : 1);
  const double seconds = parse_number<double>(number).value_or(0) / (is_milli ? 1000 : 1);
  if (seconds >= kLeastSeconds && seconds <= kMostSeconds)
    return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
  return fail(EINVAL, "--interval {}: give from {} to {} seconds, such as 2, 0.5 or 100ms", text,
              kLeastSeconds, kMostSeconds);
}

class StatusCommand final : public Command {
 public:
  StatusCommand()
      : Command("status", "Show what is wrong, and the nodes, ports, clients and their objects") {}

  void declare(Parser& parser) override {
    parser.list("nodes", "NODE", names_, "Show only these nodes; a shell's patterns work");
    parser.flag("--all", all_, "Show every row of long tables");
    parser.flag("--json", json_, "Print everything as JSON");
    parser.option("--svg", "FILE", svg_file_, "Draw the fabric, with link states and traffic");
    parser.flag("--prometheus", prometheus_, "Print metrics in Prometheus's text format");
    parser.flag("--watch", watch_, "Keep showing rates, new errors, and changes to links and SMs");
    parser.option("--interval", "SECONDS", interval_, "How often --watch looks; 1 by default");
    parser.option("--count", "N", count_, "End --watch after so many views");
  }

  Result<int> run() override {
    TRY(check_options());
    if (watch_) return run_watch();
    const status::Report report =
        TRY(survey(*TRY(FabricHandle::join()), names_,
                   prometheus_ ? Detail::kWithoutClients : Detail::kWithClients));
    if (!svg_file_.empty()) {
      TRY(save_drawing(svg_file_, TRY(render_svg(report))));
      if (!json_ && !prometheus_) return 0;
    }
    if (!write_whole(stdout, render(report))) return fail_errno("cannot write the status");
    return 0;
  }

 private:
  Result<> check_options() const {
    const bool draws = !svg_file_.empty();
    if (prometheus_ && (json_ || watch_))
      return fail(EINVAL, "--prometheus does not go with {}: choose one",
                  json_ ? "--json" : "--watch");
    if (draws && watch_) return fail(EINVAL, "--svg does not go with --watch: choose one");
    if (draws && !names_.empty()) return fail(EINVAL, "--svg draws the whole fabric: name no node");
    if (!watch_ && !(interval_.empty() && count_.empty()))
      return fail(EINVAL, "{} needs --watch", interval_.empty() ? "--count" : "--interval");
    return {};
  }

  Result<int> run_watch() const {
    WatchOptions options{.names = names_, .json = json_, .all = all_};
    if (!interval_.empty()) options.interval = TRY(parse_interval(interval_));
    if (!count_.empty()) options.count = parse_number<u64>(count_).value_or(0);
    if (options.count == 0) return fail(EINVAL, "--count {}: give a whole number from 1", count_);
    TRY(watch(*TRY(FabricHandle::join()), options));
    return 0;
  }

  std::string render(const status::Report& report) const {
    if (prometheus_) return render_metrics(report);
    return json_ ? render_json(report) : render_text(report, all_, !names_.empty());
  }

  std::vector<std::string> names_;
  bool all_ = false;
  bool json_ = false;
  bool prometheus_ = false;
  bool watch_ = false;
  std::string interval_;
  std::string count_;
  std::string svg_file_;
};

}  // namespace

std::unique_ptr<Command> make_status_command() { return std::make_unique<StatusCommand>(); }

}  // namespace uhca::cli
