// A client's async event descriptor or completion channel: a connection that carries bare records,
// as libibverbs reads them. The daemon's death ends it, so that no reader waits for ever.
#pragma once

#include <deque>

#include "daemon/server/connection.h"

namespace uhca::daemon {

class Daemon;

class EventChannel {
 public:
  // A client that reads no events loses those past this many.
  static constexpr size_t kMaxUnread = size_t{1} << 20;

  // The channel whose other end is `client_end`. While anyone holds the result, so is that end
  // held, which is how unread records can be taken back.
  static Result<std::shared_ptr<EventChannel>> find(Daemon& daemon, Fd client_end);

  EventChannel(std::weak_ptr<Connection> connection, Fd client_end)
      : connection_(std::move(connection)), client_end_(std::move(client_end)) {}

  // Both return false if the record was dropped.
  bool post_completion(u64 cookie) { return post({.cookie = cookie}, sizeof cookie); }
  bool post_async(u64 element, u32 type) { return post({element, type}, sizeof(Record)); }

  // Removes the unread records that carry `cookie`, and counts them.
  u32 withdraw(u64 cookie);

  void flush();

 private:
  // An ib_uverbs_async_event_desc, of which an ib_uverbs_comp_event_desc is the first half.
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

Result<> open_event_channel(Daemon& daemon, Request& request);

}  // namespace uhca::daemon
