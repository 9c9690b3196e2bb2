#include "daemon/server/connection.h"

#include <fcntl.h>

#include "base/at_scope_end.h"

namespace uhca::daemon {

Result<> Session::handle(Request& request) {
  return fail(EINVAL, "request {:#x} does not belong on this connection", raw(request.op()));
}

Result<> Connection::start(std::function<void()> on_closed) {
  on_closed_ = std::move(on_closed);
  watch_ = TRY(loop_.watch(socket_.get(), EPOLLIN, [this](u32 events) {
    if ((events & EPOLLOUT) != 0) flush();
    if ((events & ~u32{EPOLLOUT}) != 0) serve();
  }));
  return {};
}

// Serves one request in each turn of the loop, so that no client starves another.
void Connection::serve() {
  static ipc::Incoming message;  // All connections share it, since one thread serves them.
  const AtScopeEnd done([] { message.clear(); });
  int error = message.receive(socket_.get(), MSG_DONTWAIT);
  if (error == 0) error = join_pieces(message);
  if (error == EAGAIN || error == EINTR) return;
  if (error != 0) {
    if (error != ECONNRESET) {
      errno = error;
      const Error cause = fail_errno("the daemon cannot take the request").error();
      send({.header = {.status = error}, .head = ipc::text_bytes(cause.message)});
    }
    close();
    return;
  }
  Request request(*this, message);
  request.finish(session_ ? session_->handle(request) : handler_(request));
}

// Returns EAGAIN for each piece of a long body but the last, and then puts the whole in `message`.
int Connection::join_pieces(ipc::Incoming& message) {
  const ipc::Header header = message.header();
  if ((header.flags & (ipc::kContinued | ipc::kContinuation)) == 0) return 0;
  std::vector<u8>& body = pieces_[header.status];
  if ((header.flags & ipc::kContinuation) == 0) body.clear();
  if (body.size() + header.size > ipc::kMaxBodyBytes) return EMSGSIZE;
  append(body, message.body());
  if ((header.flags & ipc::kContinued) != 0) return EAGAIN;
  return message.replace_body(pieces_.extract(header.status).mapped()) ? 0 : ENOMEM;
}

bool Connection::send(const ipc::Outgoing& message) {
  if (!watch_.pending()) return false;
  const int error = backlog_.empty() ? ipc::send(socket_.get(), message, MSG_DONTWAIT) : EAGAIN;
  if (error == 0) return true;
  // We still serve what a departed client sent, and close the connection only at its end of file.
  if (error == ECONNRESET) return false;
  if (error != EAGAIN || backlog_bytes_ > kMaxBacklogBytes) {
    close();
    return false;
  }
  Queued& queued = backlog_.emplace_back(message.header);
  queued.body = copy_of(message.head);
  append(queued.body, message.tail);
  for (const int fd : message.descriptors) {
    queued.descriptors.emplace_back(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  }
  backlog_bytes_ += sizeof queued + queued.body.size();
  await_room();
  return true;
}

void Connection::flush() {
  while (!backlog_.empty()) {
    const Queued& next = backlog_.front();
    std::vector<int> descriptors;
    descriptors.reserve(next.descriptors.size());
    for (const Fd& descriptor : next.descriptors) descriptors.push_back(descriptor.get());
    const int error =
        ipc::send(socket_.get(), {next.header, next.body, {}, descriptors}, MSG_DONTWAIT);
    if (error == EAGAIN) return;
    if (error != 0 && error != ECONNRESET) return close();
    backlog_bytes_ -= sizeof next + next.body.size();
    backlog_.pop_front();
  }
  loop_.change_events(watch_, EPOLLIN);
  if (session_) session_->writable();
}

void Connection::close() {
  watch_.cancel();
  closing_ = loop_.after(Duration::zero(), on_closed_);
}

}  // namespace uhca::daemon
