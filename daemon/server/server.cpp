#include "daemon/server/server.h"

#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>

#include "daemon/server/runtime_directory.h"

namespace uhca::daemon {
namespace {

bool in_supplementary_groups(int socket, gid_t group) {
  socklen_t size = 0;
  getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  return getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) == 0 &&
         std::ranges::count(groups, group) > 0;
}

}  // namespace

Result<std::unique_ptr<Server>> Server::listen(EventLoop& loop, const std::string& path,
                                               std::optional<gid_t> group,
                                               Connection::Handler handler) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    return fail(ENAMETOOLONG, "{} is too long for a socket's path: choose a shorter directory",
                path);
  }
  path.copy(address.sun_path, path.size());

  std::unique_ptr<Server> server(new Server(loop, group, std::move(handler)));
  server->spare_.reset(eventfd(0, EFD_CLOEXEC));
  server->listener_.reset(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int listener = server->listener_.get();
  if (listener < 0 || bind(listener, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      chmod(path.c_str(), group ? 0660 : 0600) != 0 ||
      (group && chown(path.c_str(), -1, *group) != 0) || ::listen(listener, SOMAXCONN) != 0) {
    return errno == ENOSPC ? fail_to_make(path) : fail_errno("cannot listen at {}", path);
  }
  server->watch_ =
      TRY(loop.watch(listener, EPOLLIN, [self = server.get()](u32) { self->accept(); }));
  return server;
}

// We remove connections singly, newest first, because a session's destructor may look at the
// others.
Server::~Server() {
  while (!connections_.empty()) connections_.extract(std::prev(connections_.end()));
}

bool Server::has_unread_requests() const {
  return std::ranges::any_of(connections_, [](const auto& entry) {
    int bytes = 0;
    return ioctl(entry.second->fd(), FIONREAD, &bytes) == 0 && bytes > 0;
  });
}

std::set<pid_t> Server::clients_of(u32 node) const {
  std::set<pid_t> clients;
  for (const auto& [id, connection] : connections_) {
    if (connection->node() == node) clients.insert(connection->peer().pid);
  }
  return clients;
}

void Server::disconnect(u32 node) {
  for (auto next = connections_.begin(); next != connections_.end();) {
    const auto current = next++;
    if (current->second->node() == node) connections_.extract(current);
  }
}

void Server::accept() {
  Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket) {
    if (errno != EMFILE && errno != ENFILE) return;
    spare_.reset();
    constexpr std::string_view kCause =
        "the daemon has no descriptor left: raise `ulimit -Hn`, and start the fabric again";
    ipc::send(Fd(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)).get(),
              {.header = {.status = ENFILE}, .head = ipc::text_bytes(kCause)}, MSG_DONTWAIT);
    spare_.reset(eventfd(0, EFD_CLOEXEC));
    return;
  }
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return;

  Connection::Handler handler = handler_;
  if (!admits(socket.get(), peer)) {
    handler = [](Request& request) -> Result<> {
      request.defer().send(
          Error{EACCES, "the fabric belongs to another user, who can admit you with --group"});
      request.connection().close();
      return {};
    };
  }
  const u64 id = next_id_++;
  auto connection =
      std::make_shared<Connection>(loop_, std::move(socket), peer, std::move(handler));
  if (connection->start([this, id] { connections_.extract(id); })) {
    connections_[id] = std::move(connection);
  }
}

bool Server::admits(int socket, const ucred& peer) const {
  if (peer.uid == geteuid() || peer.uid == 0) return true;
  return group_ && (peer.gid == *group_ || in_supplementary_groups(socket, *group_));
}

}  // namespace uhca::daemon
