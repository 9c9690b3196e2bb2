// An EventChannel is a client's async event descriptor or completion channel. Its socket carries
// bare records, as libibverbs reads them, and closes if the daemon dies, so no reader waits for
// ever.
#pragma once

#include <deque>

#include "daemon/server/server.h"

namespace uhca::daemon {

class EventChannel {
 public:
  // A client that reads no events loses those past this many.
  static constexpr size_t kMaxUnread = size_t{1} << 20;

  // Finds the channel whose other end is `client_end`. The channel keeps that end open, so that
  // withdraw() can read records back from it.
  static Result<std::shared_ptr<EventChannel>> find(Server& server, Fd client_end);

  EventChannel(std::weak_ptr<Connection> connection, Fd client_end)
      : connection_(std::move(connection)), client_end_(std::move(client_end)) {}

  // Both return false if the record was dropped.
  bool post_completion(u64 cookie) { return post({.cookie = cookie}, sizeof cookie); }
  bool post_async(u64 element, u32 type) { return post({element, type}, sizeof(Record)); }

  // Removes the unread records that carry `cookie`, and counts them.
  u32 withdraw(u64 cookie);

  void flush();

 private:
  // This is an ib_uverbs_async_event_desc, and its first half is an ib_uverbs_comp_event_desc.
  struct Record {
    u64 cookie = 0;
    u32 type = 0;
    u32 reserved = 0;
  };
  struct Unsent {
    Record record;
    size_t size = 0;
  };

  bool post(const Record& record, size_t size);

  std::weak_ptr<Connection> connection_;
  Fd client_end_;
  std::deque<Unsent> unsent_;
};

Result<> open_event_channel(Request& request);

}  // namespace uhca::daemon
