#include "daemon/uverbs/misuse_watcher.h"

namespace uhca::daemon {

bool MisuseWatcher::deliver(Server& server, ipc::MisuseReport report) {
  const std::vector<MisuseWatcher*> watchers = server.sessions<MisuseWatcher>();
  report.is_for_outer_run = 0;
  for (const u64 run : report.runs) {
    const auto found = std::ranges::find(watchers, run, &MisuseWatcher::run_);
    if (found == watchers.end()) continue;
    MisuseWatcher& watcher = **found;
    if (watcher.counts_[report.fingerprint]++ == 0)
      watcher.connection_.send({{ipc::Op::kMisuse}, bytes_of(report)});
    report.is_for_outer_run = 1;
  }
  return report.is_for_outer_run != 0;
}

Result<> MisuseWatcher::handle(Request& request) {
  if (request.op() != ipc::Op::kWatchMisuses) return Session::handle(request);
  // A socket holds fewer messages than this, and each turn of the loop takes one from each.
  constexpr int kMostTurns = 4096;
  reply_.emplace(request.defer());
  answer_when_quiet(kMostTurns);
  return {};
}

// The program's last reports may still be in its socket.
void MisuseWatcher::answer_when_quiet(int turns_left) {
  if (turns_left != 0 && server_.has_unread_requests()) {
    next_turn_ = loop_.after(Duration::zero(), [=, this] { answer_when_quiet(turns_left - 1); });
    return;
  }
  std::vector<u8> body;
  for (const auto& [fingerprint, count] : counts_)
    append(body, bytes_of(ipc::MisuseCount{fingerprint, count}));
  reply_->send(body);
}

}  // namespace uhca::daemon
