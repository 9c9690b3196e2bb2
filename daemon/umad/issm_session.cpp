// An IssmSession is an open /dev/infiniband/issmN. The port has IsSM while one program holds the
// file, and other programs wait their turn.
#include <algorithm>

#include "daemon/umad/umad.h"
#include "ib/subnet.h"

namespace uhca::daemon {
namespace {

class IssmSession final : public Session {
 public:
  IssmSession(Server& server, device::HcaPort port, Reply reply)
      : server_(server), port_(port), waiting_(std::move(reply)) {}

  ~IssmSession() override {
    if (waiting_) return;
    static_cast<void>(port_.hca->management().set_capabilities(port_.number, ib::kIsSm, false));
    for (IssmSession* next : on_port(server_, port_)) {
      if (next != this && next->take()) break;
    }
  }

  static std::vector<IssmSession*> on_port(const Server& server, device::HcaPort port) {
    auto sessions = server.sessions<IssmSession>();
    std::erase_if(sessions, [port](const IssmSession* session) { return session->port_ != port; });
    return sessions;
  }

  bool holds() const { return !waiting_; }

  bool take() {
    const auto set = port_.hca->management().set_capabilities(port_.number, ib::kIsSm, true);
    if (!set) {
      waiting_->send(set.error());
      return false;
    }
    std::exchange(waiting_, std::nullopt)->send();
    return true;
  }

 private:
  Server& server_;
  device::HcaPort port_;
  std::optional<Reply> waiting_;
};

}  // namespace

Result<> open_issm(Server& server, device::HcaPort port, Request& request) {
  const u32 wait = TRY(request.read<u32>());  // This is the rest of the IssmRequest.
  const bool held = std::ranges::any_of(IssmSession::on_port(server, port), &IssmSession::holds);
  if (held && wait == 0) {
    const char* cause =
        "a subnet manager runs on this port already: use another node, or --sm none";
    port.hca->explain(cause, request.connection().peer().pid);
    return fail(EAGAIN, "{}", cause);
  }
  auto session = std::make_unique<IssmSession>(server, port, request.defer());
  if (!held) session->take();
  request.connection().adopt(std::move(session));
  return {};
}

}  // namespace uhca::daemon
