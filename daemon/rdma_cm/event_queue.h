// A CmEventQueue holds the events of one rdma_cm channel. While it has any, it keeps a byte in the
// client's socket, so that the client's descriptor polls as the kernel's would.
#pragma once

#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>
#include <sys/socket.h>

#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "base/types.h"

namespace uhca::daemon {

// These are librdmacm's numbers. Its header cannot be included beside the kernel's.
enum class CmEventType : u32 {
  kAddressResolved = 0,
  kAddressError = 1,
  kRouteResolved = 2,
  kRouteError = 3,
  kConnectRequest = 4,
  kConnectResponse = 5,
  kUnreachable = 7,
  kRejected = 8,
  kEstablished = 9,
  kDisconnected = 10,
  kDeviceRemoval = 11,
  kMulticastJoin = 12,
  kMulticastError = 13,
  kTimeWaitExit = 15,
  kUser = 18,
  kInternal = 19,
};

struct CmEvent {
  u32 owner = 0;       // The event counts against this identifier.
  u32 membership = 0;  // Only a multicast event has one.
  rdma_ucm_event_resp record{};

  bool is_request() const { return record.event == raw(CmEventType::kConnectRequest); }
};

class CmEventQueue {
 public:
  CmEventQueue(int socket, const ucred& client, bool strict)
      : socket_(socket), client_(client), strict_(strict) {}

  const ucred& client() const { return client_; }
  bool is_strict() const { return strict_; }  // The client runs under --strict.

  void push(const CmEvent& event) {
    events_.push_back(event);
    if (!signalled_) signalled_ = send(socket_, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
  }

  std::optional<CmEvent> pop() {
    if (events_.empty()) return std::nullopt;
    const CmEvent first = events_.front();
    events_.pop_front();
    return first;
  }

  template <class Predicate>
  std::vector<CmEvent> extract(Predicate matches) {
    std::vector<CmEvent> extracted;
    for (const CmEvent& event : events_) {
      if (matches(event)) extracted.push_back(event);
    }
    std::erase_if(events_, matches);
    return extracted;
  }

  // Takes the byte back if the events have gone. Each command lends us the client's end for this.
  void settle(int client_end) {
    char byte = 0;
    if (events_.empty() && std::exchange(signalled_, false))
      recv(client_end, &byte, 1, MSG_DONTWAIT);
  }

 private:
  int socket_;
  ucred client_;
  bool strict_;
  std::deque<CmEvent> events_;
  bool signalled_ = false;
};

}  // namespace uhca::daemon
