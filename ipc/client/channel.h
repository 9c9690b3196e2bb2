// A connection to the daemon, for the command line and the provider.
#pragma once

#include <string>
#include <vector>

#include "base/private_fd.h"
#include "base/result.h"
#include "ipc/message.h"

namespace uhca::ipc {

struct Answer {
  std::vector<u8> body;
  std::vector<Fd> descriptors;
  Op op{};

  std::string_view text() const { return text_of(body); }

  // The T with which the body begins.
  template <class T>
  Result<T> as() const {
    if (body.size() < sizeof(T)) return fail(EBADMSG, "the daemon's reply is too short");
    return from_bytes<T>(body);
  }
};

// Not thread-safe. After a failure of the socket itself, every call gives EIO. After the
// program has closed the socket, every call gives EBADF.
class Channel {
 public:
  static Result<Channel> connect(const std::string& socket_path);

  Result<Answer> call(Op op, ConstBytes head = {}, ConstBytes tail = {},
                      std::span<const int> descriptors = {});
  // The next message; a reply with a bad status becomes its Error.
  Result<Answer> receive(Brings brings = Brings::kBytes);

  int fd() const { return socket_.get(); }  // -1 if the program has closed it
  // For a request of a forked process that died before it had its reply.
  void discard_reply();

 private:
  explicit Channel(Fd socket) : socket_(std::move(socket)) {}
  Result<> send(const Outgoing& message);
  Failure broken(int cause);

  CheckedFd socket_;
  int broken_by_ = 0;
};

}  // namespace uhca::ipc
