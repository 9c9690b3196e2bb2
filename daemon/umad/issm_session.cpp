// An open /dev/infiniband/issmN. The port has IsSM while one program holds the file; others wait.
#include <algorithm>

#include "daemon/umad/requests.h"
#include "ipc/management_messages.h"

namespace uhca::daemon {
namespace {

class IssmSession final : public Session {
 public:
  IssmSession(Server& server, HcaPort port, Reply reply)
      : server_(server), port_(port), waiting_(std::move(reply)) {}

  ~IssmSession() override {
    if (waiting_) return;
    static_cast<void>(port_.hca->management().set_is_sm(port_.number, false));
    for (IssmSession* next : on_port(server_, port_)) {
      if (next != this && next->take()) break;
    }
  }

  static std::vector<IssmSession*> on_port(const Server& server, HcaPort port) {
    auto sessions = server.sessions<IssmSession>();
    std::erase_if(sessions, [port](const IssmSession* session) {
      return session->port_.hca != port.hca || session->port_.number != port.number;
    });
    return sessions;
  }

  bool holds() const { return !waiting_; }

  bool take() {
    if (const auto set = port_.hca->management().set_is_sm(port_.number, true); !set) {
      waiting_->send(set.error());
      return false;
    }
    std::exchange(waiting_, std::nullopt)->send();
    return true;
  }

 private:
  Server& server_;
  HcaPort port_;
  std::optional<Reply> waiting_;
};

}  // namespace

Result<> open_issm(Daemon& daemon, Request& request) {
  const auto [address, wait] = TRY(request.read<ipc::IssmRequest>());
  const HcaPort port = TRY(TRY(daemon.node(address.node))->port(address.unit));
  const bool held =
      std::ranges::any_of(IssmSession::on_port(daemon.server(), port), &IssmSession::holds);
  if (held && wait == 0) {
    const char* cause =
        "a subnet manager runs on this port already: use another node, or --sm none";
    port.hca->explain(cause, request.connection().peer().pid);
    return fail(EAGAIN, "{}", cause);
  }
  auto session = std::make_unique<IssmSession>(daemon.server(), port, request.defer());
  if (!held) session->take();
  request.connection().adopt(std::move(session));
  return {};
}

}  // namespace uhca::daemon
