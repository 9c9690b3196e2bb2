#include "daemon/uverbs/event_channel.h"

#include <sys/stat.h>

namespace uhca::daemon {
namespace {

struct EventSession final : Session {
  EventSession(Connection& connection, u64 client_inode)
      : connection(connection), client_inode(client_inode) {}

  void writable() override {
    if (const auto in_use = channel.lock()) in_use->flush();
  }

  Connection& connection;
  u64 client_inode;
  std::weak_ptr<EventChannel> channel;
};

}  // namespace

Result<> open_event_channel(Request& request) {
  const u64 inode = TRY(request.read<u64>());
  request.connection().adopt(std::make_unique<EventSession>(request.connection(), inode));
  return {};
}

Result<std::shared_ptr<EventChannel>> EventChannel::find(Server& server, Fd client_end) {
  struct stat status{};
  if (fstat(client_end.get(), &status) == 0 && S_ISSOCK(status.st_mode)) {
    for (EventSession* session : server.sessions<EventSession>()) {
      if (session->client_inode != status.st_ino) continue;
      if (auto channel = session->channel.lock()) return channel;
      auto channel = std::make_shared<EventChannel>(session->connection.weak_from_this(),
                                                    std::move(client_end));
      session->channel = channel;
      return channel;
    }
  }
  return fail(EBADF, "the descriptor is not an event channel of this device");
}

bool EventChannel::post(const Record& record, size_t size) {
  if (unsent_.size() >= kMaxUnread) return false;
  unsent_.push_back({record, size});
  if (unsent_.size() == 1) flush();
  return true;
}

void EventChannel::flush() {
  const auto connection = connection_.lock();
  for (; connection != nullptr && !unsent_.empty(); unsent_.pop_front()) {
    const Unsent& next = unsent_.front();
    if (send(connection->fd(), &next.record, next.size, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
      if (errno == EAGAIN) connection->await_room();
      return;
    }
  }
}

// The daemon is the only writer, so the records that stay keep their order.
u32 EventChannel::withdraw(u64 cookie) {
  std::vector<Unsent> unread;
  for (;;) {
    Record record;
    const ssize_t size = recv(client_end_.get(), &record, sizeof record, MSG_DONTWAIT);
    if (size <= 0) break;
    unread.push_back({record, static_cast<size_t>(size)});
  }
  unsent_.insert(unsent_.begin(), unread.begin(), unread.end());
  const size_t count =
      std::erase_if(unsent_, [cookie](const Unsent& each) { return each.record.cookie == cookie; });
  flush();
  return count;
}

}  // namespace uhca::daemon
