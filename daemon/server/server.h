#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "daemon/server/connection.h"

namespace uhca::daemon {

// The Server listens at the daemon's socket. It admits its own user, root and `group`'s members.
class Server {
 public:
  static Result<std::unique_ptr<Server>> listen(EventLoop& loop, const std::string& path,
                                                std::optional<gid_t> group,
                                                Connection::Handler handler);
  ~Server();

  // Returns the sessions of one kind, oldest first.
  template <class Kind>
  std::vector<Kind*> sessions() const {
    std::vector<Kind*> found;
    for (const auto& [id, connection] : connections_) {
      if (auto* session = dynamic_cast<Kind*>(connection->session())) found.push_back(session);
    }
    return found;
  }

  // Says whether any client has sent a request that has yet to be served.
  bool has_unread_requests() const;
  // Returns the processes that have a device file of the node open.
  std::set<pid_t> clients_of(u32 node) const;
  // Ends the node's sessions at once, so none of those sessions may call it.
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
  Fd spare_;  // When descriptors have run out, we close this one to tell a new client so.
  EventLoop::Handle watch_;
  u64 next_id_ = 0;
  std::map<u64, std::shared_ptr<Connection>> connections_;
};

}  // namespace uhca::daemon
