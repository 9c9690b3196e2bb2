// A Connection is a client's socket. The daemon never waits for a client, so it queues whatever the
// socket cannot take.
#pragma once

#include <sys/socket.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>

#include "base/event_loop.h"
#include "daemon/server/request.h"

namespace uhca::daemon {

// A Session serves a connection that has become a verbs context, a umad file or the like. The
// server destroys it when the client closes the socket or dies, and always before the nodes.
class Session {
 public:
  virtual ~Session() = default;

  virtual Result<> handle(Request& request);  // By default it refuses every request.
  // The connection calls this when its socket has room, if the session asked by await_room().
  virtual void writable() {}
};

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Handler = std::function<Result<>(Request&)>;

  // The daemon disconnects a client that leaves this much unread.
  static constexpr size_t kMaxBacklogBytes = size_t{256} << 20;

  // `handler` serves requests until there is a session.
  Connection(EventLoop& loop, Fd socket, ucred peer, Handler handler)
      : loop_(loop), socket_(std::move(socket)), peer_(peer), handler_(std::move(handler)) {}
  Result<> start(std::function<void()> on_closed);

  const ucred& peer() const { return peer_; }
  int fd() const { return socket_.get(); }
  Session* session() const { return session_.get(); }

  // A connection that stands for a device file belongs to that device's node.
  std::optional<u32> node() const { return node_; }
  void set_node(u32 index) { node_ = index; }

  // The session serves all later requests.
  void adopt(std::unique_ptr<Session> session) { session_ = std::move(session); }

  // Sends a message, now or when there is room. Returns false if the connection is closing.
  bool send(const ipc::Outgoing& message);
  size_t backlog() const { return backlog_.size(); }  // It counts messages.
  void await_room() { loop_.change_events(watch_, EPOLLIN | EPOLLOUT); }

  // The event loop closes the connection later, so a session may call this on its own connection.
  void close();

 private:
  struct Queued {
    ipc::Header header;
    std::vector<u8> body;
    std::vector<Fd> descriptors;
  };

  void serve();
  int join_pieces(ipc::Incoming& message);
  void flush();

  EventLoop& loop_;
  Fd socket_;
  ucred peer_;
  std::optional<u32> node_;
  Handler handler_;
  std::function<void()> on_closed_;
  std::map<int, std::vector<u8>> pieces_;  // Each sending thread may have begun a long body.
  std::deque<Queued> backlog_;
  size_t backlog_bytes_ = 0;
  EventLoop::Handle watch_;
  EventLoop::Handle closing_;
  std::unique_ptr<Session> session_;  // It is last, because its destructor may use the connection.
};

}  // namespace uhca::daemon
