#include "provider/inspection/strict_context.h"

#include <unistd.h>

#include "software/bus.h"

namespace uhca::provider {
namespace {

// With no `uhca run` to do it, the process prints the first misuse with each fingerprint, and
// counts the others. An inspector reports one finding at a time.
class OwnLog {
 public:
  ~OwnLog() {
    if (repeats_ != 0 && getpid() == process_)
      print("uhca: {} more of --strict's findings were not printed\n", repeats_);
  }

  // Returns whether it was the first.
  bool add(const ipc::MisuseReport& report) {
    if (std::exchange(process_, getpid()) != process_) repeats_ = count_ = 0;
    const auto printed = std::span(fingerprints_).first(count_);
    if (count_ == fingerprints_.size() || std::ranges::count(printed, report.fingerprint) != 0) {
      ++repeats_;
      return false;
    }
    fingerprints_[count_++] = report.fingerprint;
    const auto& [action, frames] = report.deeds[0];
    if (frames[0].offset == 0) {
      print("uhca: misuse: {}: {}\n", report.kind.view(), report.text.view());
    } else {
      print("uhca: misuse: {}: {} ({} in {}+{:#x})\n", report.kind.view(), report.text.view(),
            action.view(), frames[0].file.view(), frames[0].offset);
    }
    return true;
  }

 private:
  template <class... Args>
  static void print(fmt::format_string<Args...> format, Args&&... args) {
    std::array<char, 2048> line;
    const char* end =
        fmt::vformat_to_n(line.data(), line.size(), format, fmt::make_format_args(args...)).out;
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), end - line.data());
  }

  std::array<u64, 256> fingerprints_{};
  size_t count_ = 0;
  u64 repeats_ = 0;
  pid_t process_ = 0;
};

constinit OwnLog own_log;

}  // namespace

Result<std::unique_ptr<StrictContext>> StrictContext::open(ipc::Client& client,
                                                           verbs::Context& context,
                                                           const ipc::StrictSettings& settings) {
  std::unique_ptr<StrictContext> strict(new StrictContext(client, context, settings));
  strict->inspector_ = TRY(software::open_inspector(client.bus(), *strict, settings.seed));
  return strict;
}

std::optional<u64> StrictContext::locate(u32 lkey, u64 address, u32 length) const {
  verbs::KeyDirectory::Place place{};
  const bool found = keys_.translate(lkey, address, length, place) &&
                     place.backing == verbs::KeyDirectory::Backing::kHost;
  return found ? std::optional(place.address) : std::nullopt;
}

void StrictContext::report(const hw::Finding& finding) {
  if (settings_.ignores(finding.kind)) return;
  const auto describe = [this](const hw::Deed& deed, ipc::MisuseReport::Deed& described) {
    described.action.assign(deed.action);
    std::ranges::transform(deed.site, described.frames.begin(),
                           [this](uintptr_t frame) { return sites_.locate(frame); });
  };
  ipc::MisuseReport report;
  report.kind.assign(hw::kMisuseNames[raw(finding.kind)]);
  describe(finding.deeds[0], report.deeds[0]);
  report.fingerprint = std::hash<std::string_view>()(ipc::text_of(bytes_of(report)));
  describe(finding.deeds[1], report.deeds[1]);
  report.runs = runs_;
  report.text.assign(finding.text);
  if (runs_[0] != 0 && client_.report_misuse(report)) return;
  if (own_log.add(report)) client_.report_misuse(report);  // `uhca status` shows it then.
}

}  // namespace uhca::provider
