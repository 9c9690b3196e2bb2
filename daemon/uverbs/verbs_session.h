// One ibv_context of a client process.
#pragma once

#include <infiniband/verbs.h>

#include "daemon/uverbs/event_channel.h"
#include "device/hca.h"
#include "device/ledger.h"

namespace uhca::daemon {

class VerbsSession final : public Session {
 public:
  VerbsSession(device::Hca& hca, pid_t client, u64 grant,
               std::shared_ptr<EventChannel> async_events, Daemon& daemon);

  Result<> handle(Request& request) override;

  device::Hca& hca() const { return hca_; }
  pid_t client() const { return client_; }
  // hca().registry() has the details of each.
  const device::Holdings& holdings() const { return ledger_.holdings(); }

 private:
  struct Subscription : device::Listener {
    u64 cookie = 0;
    std::shared_ptr<EventChannel> channel;  // of a CQ that has one
    verbs::EventCounts posted;
  };

  Result<> execute(Request& request);
  Result<> subscribe(Request& request);
  Result<> unsubscribe(Request& request);
  Result<> annotate(Request& request);

  Daemon& daemon_;
  device::Hca& hca_;
  pid_t client_;
  std::shared_ptr<EventChannel> async_events_;
  // A number may be in use again before its last user has unsubscribed. The oldest goes first.
  std::multimap<std::pair<verbs::ObjectKind, u32>, std::shared_ptr<Subscription>> subscriptions_;
  device::Ledger ledger_;
  ObserverToken device_events_;
};

Result<> open_verbs(Daemon& daemon, Request& request);

}  // namespace uhca::daemon
