// A client's socket. The daemon never waits for a client: what the socket cannot take is queued.
#pragma once

#include <sys/socket.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>

#include "base/event_loop.h"
#include "daemon/server/request.h"

namespace uhca::daemon {

// What a connection has become: a verbs context, a umad file, an rdma_cm channel. It is destroyed
// when the client closes the socket or dies, and always before the nodes.
class Session {
 public:
  virtual ~Session() = default;

  virtual Result<> handle(Request& request);  // refuses every request
  // The socket has room again, after a call to Connection::await_room().
  virtual void writable() {}
};

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Handler = std::function<Result<>(Request&)>;

  // A client that leaves this much unread is disconnected.
  static constexpr size_t kMaxBacklogBytes = size_t{256} << 20;

  // `handler` serves requests until there is a session.
  Connection(EventLoop& loop, Fd socket, ucred peer, Handler handler);
  Result<> start(std::function<void()> on_closed);

  const ucred& peer() const { return peer_; }
  int fd() const { return socket_.get(); }
  Session* session() const { return session_.get(); }

  // The node whose device file this is, if it is one.
  std::optional<u32> node() const { return node_; }
  void set_node(u32 index) { node_ = index; }

  // Later requests go to the session.
  void adopt(std::unique_ptr<Session> session) { session_ = std::move(session); }

  // Sends a message, now or when there is room. False if the connection is closing.
  bool send(const ipc::Outgoing& message);
  size_t backlog() const { return backlog_.size(); }  // in messages
  void await_room();

  // Takes effect from the event loop, so a session may call it.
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
  std::map<int, std::vector<u8>> pieces_;  // the start of a long body, by its sending thread
  std::deque<Queued> backlog_;
  size_t backlog_bytes_ = 0;
  EventLoop::Handle watch_;
  EventLoop::Handle closing_;
  std::unique_ptr<Session> session_;  // last: its destructor may still use the connection
};

}  // namespace uhca::daemon
