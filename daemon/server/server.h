// The daemon's listening socket, and who may use it.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "daemon/server/connection.h"

namespace uhca::daemon {

// Admits the daemon's own user, root, and the members of `group`.
class Server {
 public:
  static Result<std::unique_ptr<Server>> listen(EventLoop& loop, const std::string& path,
                                                std::optional<gid_t> group,
                                                Connection::Handler handler);
  ~Server();

  // The sessions of one kind, oldest first.
  template <class Kind>
  std::vector<Kind*> sessions() const {
    std::vector<Kind*> found;
    for (const auto& [id, connection] : connections_) {
      if (auto* session = dynamic_cast<Kind*>(connection->session())) found.push_back(session);
    }
    return found;
  }

  // The processes that have a device file of the node open.
  std::set<pid_t> clients_of(u32 node) const;
  // Ends their sessions at once. Not for a handler of one of those sessions to call.
  void disconnect(u32 node);

 private:
  Server(EventLoop& loop, std::optional<gid_t> group, Connection::Handler handler)
      : loop_(loop), group_(group), handler_(std::move(handler)) {}
  void accept();
  bool admits(int socket, const ucred& peer) const;

  EventLoop& loop_;
  std::optional<gid_t> group_;
  Connection::Handler handler_;
  Fd listener_;
  Fd spare_;  // given up to turn a client away when descriptors have run out
  EventLoop::Handle watch_;
  u64 next_id_ = 0;
  std::map<u64, std::shared_ptr<Connection>> connections_;
};

}  // namespace uhca::daemon
