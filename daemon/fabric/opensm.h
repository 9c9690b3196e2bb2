// The daemon runs stock OpenSM like any other program on a node, and starts it again if it dies.
#pragma once

#include <functional>
#include <memory>

#include "base/child.h"
#include "daemon/server/environment.h"
#include "software/backend.h"

namespace uhca::daemon {

// Finds the opensm command, which an ordinary user's PATH often lacks.
Result<std::string> find_opensm();

class OpenSm {
 public:
  using Explain = std::function<void(std::string_view)>;

  // See opensm_home.h for `number` and `settings`.
  static Result<std::unique_ptr<OpenSm>> start(EventLoop& loop,
                                               const std::string& runtime_directory, size_t number,
                                               const software::ManagerPlace& place,
                                               const std::string& settings, Explain explain);
  OpenSm(const OpenSm&) = delete;
  ~OpenSm();

  u32 node() const { return node_; }
  u8 port() const { return port_; }
  pid_t pid() const { return pid_; }                  // It is zero while OpenSM is not running.
  const Result<>& health() const { return health_; }  // An error says why the daemon gave up.

 private:
  OpenSm(EventLoop& loop, const software::ManagerPlace& place, Explain explain)
      : loop_(loop), node_(place.node), port_(place.port), explain_(std::move(explain)) {}
  Result<> spawn();
  void read_output();
  void exited();

  EventLoop& loop_;
  u32 node_;
  u8 port_;
  Explain explain_;
  std::vector<std::string> arguments_;
  std::vector<Variable> environment_;
  pid_t pid_ = 0;
  Clock::time_point started_;
  int quick_deaths_ = 0;
  Result<> health_;
  std::string last_words_;
  Fd output_;  // This pipe closes when OpenSM exits.
  EventLoop::Handle watch_;
};

}  // namespace uhca::daemon
