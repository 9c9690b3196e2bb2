// A Request is one message from a client, and a Reply is the way back to that client.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/result.h"
#include "ipc/message.h"

namespace uhca::daemon {

class Connection;

// A handler keeps this to answer a request after it has returned.
class Reply {
 public:
  Reply(std::weak_ptr<Connection> connection, ipc::Header request, Fd aside)
      : connection_(std::move(connection)), request_(request), aside_(std::move(aside)) {}

  // Neither blocks. Both return false if the client no longer waits.
  bool send(ConstBytes body = {}, std::span<const int> descriptors = {});
  bool send(const Error& error);

 private:
  bool deliver(const ipc::Outgoing& message);

  std::weak_ptr<Connection> connection_;
  ipc::Header request_;
  Fd aside_;
};

// A handler reads the body from front to back, and appends to the reply. If it returns an Error,
// the client gets that instead.
class Request {
 public:
  Request(Connection& connection, ipc::Incoming& message);

  ipc::Op op() const { return message_.header().op; }
  Connection& connection() const { return connection_; }

  template <class T>
  Result<T> read() {
    if (unread_.size() < sizeof(T)) return fail(EINVAL, "request {:#x} is too short", raw(op()));
    return from_bytes<T>(std::exchange(unread_, unread_.subspan(sizeof(T))));
  }
  ConstBytes rest() const { return unread_; }
  std::string_view text() const { return ipc::text_of(unread_); }
  Fd take_descriptor(size_t index);  // The result is empty if the client sent none.

  void append(ConstBytes bytes) { uhca::append(body_, bytes); }
  // Appends a value, for a handler that has nothing more to do.
  template <class T>
  Result<> answer(const T& value) {
    append(bytes_of(value));
    return {};
  }
  void attach(Fd descriptor) { descriptors_.push_back(std::move(descriptor)); }

  // The caller takes over the duty to answer.
  Reply defer() { return *std::exchange(reply_, std::nullopt); }

  void finish(const Result<>& outcome);

 private:
  Connection& connection_;
  ipc::Incoming& message_;
  ConstBytes unread_;
  std::optional<Reply> reply_;
  std::vector<u8> body_;
  std::vector<Fd> descriptors_;
};

}  // namespace uhca::daemon
