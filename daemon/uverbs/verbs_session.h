// A VerbsSession serves one ibv_context of a client process.
#pragma once

#include <infiniband/verbs.h>

#include "daemon/ip/subnet_port.h"
#include "daemon/uverbs/event_channel.h"
#include "device/hca.h"
#include "device/ledger.h"

namespace uhca::daemon {

class VerbsSession final : public Session {
 public:
  using Ports = std::span<const std::unique_ptr<SubnetPort>>;  // These are all of the node's.

  VerbsSession(std::string node, device::Hca& hca, Ports ports, pid_t client, u64 grant,
               std::shared_ptr<EventChannel> async_events, Server& server);

  Result<> handle(Request& request) override;

  device::Hca& hca() const { return hca_; }
  pid_t client() const { return client_; }
  // These are the client's objects, and hca().registry() has the details of each.
  const device::Holdings& holdings() const { return ledger_.holdings(); }

 private:
  struct Subscription : device::Listener {
    u64 cookie = 0;
    std::shared_ptr<EventChannel> channel;  // Only a CQ, or an object of DEVX, has one.
    verbs::EventCounts posted;
  };

  Result<> execute(Request& request);
  Result<> subscribe(Request& request);
  Result<> unsubscribe(Request& request);
  Result<> route_address(Request& request);
  Result<> annotate(Request& request);
  Result<> pass_on_misuse(Request& request);

  Server& server_;
  std::string node_;
  device::Hca& hca_;
  Ports ports_;
  pid_t client_;
  std::shared_ptr<EventChannel> async_events_;
  // Firmware may reuse a number before its last user has unsubscribed, so one number can have
  // several subscriptions. unsubscribe() ends the oldest.
  std::multimap<std::pair<verbs::ObjectKind, u32>, std::shared_ptr<Subscription>> subscriptions_;
  device::Ledger ledger_;
  ObserverToken device_events_;
  ObserverToken path_question_;
};

Result<> open_verbs(Server& server, const std::string& node, device::Hca& hca,
                    VerbsSession::Ports ports, Request& request);

}  // namespace uhca::daemon
