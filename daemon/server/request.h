// One message from a client, and the way back to it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/result.h"
#include "ipc/message.h"

namespace uhca::daemon {

class Connection;

// The means to answer a request after its handler has returned.
class Reply {
 public:
  Reply(std::weak_ptr<Connection> connection, ipc::Header request, Fd aside)
      : connection_(std::move(connection)), request_(request), aside_(std::move(aside)) {}

  // Neither blocks. False if the client no longer waits.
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
    static_assert(std::is_trivially_copyable_v<T>);
    T value;
    if (unread_.size() < sizeof value) {
      return fail(EINVAL, "request {:#x} is too short", raw(op()));
    }
    std::memcpy(&value, unread_.data(), sizeof value);
    unread_ = unread_.subspan(sizeof value);
    return value;
  }
  // Looks at the start of the body, whatever has been read.
  template <class T>
  bool peek(T& value) const {
    return message_.read(value);
  }
  ConstBytes rest() const { return unread_; }
  std::string_view text() const { return ipc::text_of(unread_); }
  Fd take_descriptor(size_t index);  // empty if there is none

  void append(ConstBytes bytes) { body_.insert(body_.end(), bytes.begin(), bytes.end()); }
  void attach(Fd descriptor) { descriptors_.push_back(std::move(descriptor)); }

  // Takes over the duty to answer.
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
