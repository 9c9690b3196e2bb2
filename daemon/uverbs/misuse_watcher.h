// The daemon passes the misuses of strict programs on to the `uhca run` commands that they are
// inside, and counts the repeats.
#pragma once

#include <unordered_map>

#include "daemon/server/server.h"
#include "ipc/strict.h"

namespace uhca::daemon {

class MisuseWatcher final : public Session {
 public:
  MisuseWatcher(EventLoop& loop, Server& server, Connection& connection, u64 run)
      : loop_(loop), server_(server), connection_(connection), run_(run) {}

  // Returns false if none of the report's runs is watching.
  static bool deliver(Server& server, ipc::MisuseReport report);

  // The client repeats its request once its program has ended, and the reply has the counts.
  Result<> handle(Request& request) override;

 private:
  void answer_when_quiet(int turns_left);

  EventLoop& loop_;
  Server& server_;
  Connection& connection_;
  u64 run_;
  std::unordered_map<u64, u64> counts_;  // The key is the fingerprint.
  std::optional<Reply> reply_;
  EventLoop::Handle next_turn_;
};

}  // namespace uhca::daemon
