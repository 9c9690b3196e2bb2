#include "ipc/client/channel.h"

#include <sys/socket.h>

namespace uhca::ipc {

Result<Channel> Channel::connect(const std::string& socket_path) {
  Fd socket;
  if (const int error = ipc::connect(socket_path.c_str(), socket)) {
    errno = error;
    return fail_errno("cannot reach the daemon at {}", socket_path);
  }
  return Channel(std::move(socket));
}

Result<Answer> Channel::call(Op op, ConstBytes head, ConstBytes tail,
                             std::span<const int> descriptors) {
  TRY(send({{op}, head, tail, descriptors}));
  return receive(op == Op::kOpenVerbs ? Brings::kDescriptors : Brings::kBytes);
}

Result<> Channel::send(const Outgoing& message) {
  if (broken_by_ != 0) return broken(broken_by_);
  const int error = send_within(socket_.get(), message, kReplyTimeoutMs);
  if (error == ECONNRESET || error == ETIMEDOUT || (error == EBADF && fd() < 0)) {
    return broken(error);
  }
  if (error == 0) return {};
  errno = error;
  return fail_errno("cannot send a request to the daemon");
}

Result<Answer> Channel::receive(Brings brings) {
  if (broken_by_ != 0) return broken(broken_by_);
  Incoming message;
  const int error = receive_within(socket_.get(), message, kReplyTimeoutMs, brings);
  // The reply has been consumed, so the connection is still in step.
  if (error == EMFILE) return fail(EMFILE, "the process has no descriptor left: raise `ulimit -n`");
  if (error != 0) return broken(error);
  if (message.header().status != 0) {
    return fail(message.header().status, "{}", text_of(message.body()));
  }
  Answer answer{.body = copy_of(message.body()), .op = message.header().op};
  for (Fd& descriptor : message.descriptors()) answer.descriptors.push_back(std::move(descriptor));
  return answer;
}

void Channel::discard_reply() {
  // There is none if the request was never sent. The slowest is that to kRouteAddress, for which
  // the daemon waits up to 2 s.
  constexpr int kPatienceMs = 3000;
  Incoming message;
  receive_within(socket_.get(), message, kPatienceMs);
}

// A late reply would be taken for the next request's, so the connection ends here.
Failure Channel::broken(int cause) {
  if (std::exchange(broken_by_, cause) == 0) shutdown(socket_.get(), SHUT_RDWR);
  switch (cause) {
    case ECONNRESET:
      return fail(EIO, "the daemon has gone");
    case EBADF:
      return fail(EBADF,
                  "the program has closed the descriptor that leads to the daemon: open the "
                  "device again");
    case ETIMEDOUT:
      return fail(EIO, "the daemon did not answer in time");
    case EPROTO:
      return fail(EIO, "the daemon is of another version of uhca: restart it");
    default:
      errno = cause;
      return fail(EIO, "{}", fail_errno("the connection to the daemon failed").error().message);
  }
}

}  // namespace uhca::ipc
