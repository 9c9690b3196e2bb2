#include "daemon/server/request.h"

#include <sys/socket.h>

#include "daemon/server/connection.h"

namespace uhca::daemon {

bool Reply::send(ConstBytes body, std::span<const int> descriptors) {
  return deliver({.header = {request_.op}, .head = body, .descriptors = descriptors});
}

bool Reply::send(const Error& error) {
  return deliver({.header = {.op = request_.op, .status = error.code != 0 ? error.code : EIO},
                  .head = ipc::text_bytes(error.message)});
}

bool Reply::deliver(const ipc::Outgoing& message) {
  if ((request_.flags & ipc::kNoReply) != 0) return false;
  if ((request_.flags & ipc::kReplyAside) != 0) {
    const Fd socket = std::move(aside_);
    return ipc::send(socket.get(), message, MSG_DONTWAIT) == 0;
  }
  const auto connection = connection_.lock();
  return connection != nullptr && connection->send(message);
}

Request::Request(Connection& connection, ipc::Incoming& message)
    : connection_(connection), message_(message), unread_(message.body()) {
  const bool aside = (message.header().flags & ipc::kReplyAside) != 0;
  reply_.emplace(connection.weak_from_this(), message.header(),
                 aside ? message.take_last_descriptor() : Fd());
}

Fd Request::take_descriptor(size_t index) {
  const auto descriptors = message_.descriptors();
  return index < descriptors.size() ? std::move(descriptors[index]) : Fd();
}

void Request::finish(const Result<>& outcome) {
  if (!reply_) return;
  if (!outcome) {
    reply_->send(outcome.error());
    return;
  }
  std::vector<int> descriptors;
  descriptors.reserve(descriptors_.size());
  for (const Fd& descriptor : descriptors_) descriptors.push_back(descriptor.get());
  reply_->send(body_, descriptors);
}

}  // namespace uhca::daemon
