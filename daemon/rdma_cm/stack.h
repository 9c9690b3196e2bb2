// A CmStack is a node's rdma_cm: its identifiers, its port spaces and the CM of each adapter port.
#pragma once

#include <list>
#include <set>

#include "daemon/netdev/ip_host.h"
#include "daemon/rdma_cm/identifier.h"
#include "daemon/rdma_cm/strict_requests.h"

namespace uhca::daemon {

class CmStack {
 public:
  static constexpr u32 kMaxIdentifiers = 65'535;  // librdmacm can index no more.

  static Result<std::unique_ptr<CmStack>> start(EventLoop& loop,
                                                std::span<const std::unique_ptr<SubnetPort>> ports,
                                                const AddressBook& addresses, const IpHost& ip,
                                                StrictRequests& strict_requests);

  const IpHost& ip() const { return ip_; }
  const AddressBook& addresses() const { return addresses_; }
  StrictRequests& strict_requests() const { return strict_requests_; }
  std::span<const std::unique_ptr<CmPort>> ports() const { return ports_; }
  CmPort& default_port() const;  // It is the first active port, or else the first.
  // Gives the GID of an address that needs no asking, because it is listed or is the node's own.
  std::optional<mad::Gid> known_gid(const SocketAddress& address) const;
  CmPort* port_with(const mad::Gid& gid) const;
  // Prefers an active port in the GID's subnet and in the partition, unless the P_Key is zero.
  CmPort& port_towards(const mad::Gid& gid, u16 pkey) const;

  const std::map<u32, std::unique_ptr<Identifier>>& identifiers() const { return identifiers_; }
  Result<Identifier*> create(CmEventQueue& queue, u64 uid, u16 space, u8 qp_type);
  Result<Identifier*> find(u32 number, const CmEventQueue& queue) const;
  // Also destroys the identifier's unread events, and the requests that they announce.
  void destroy(Identifier& identifier);
  void destroy_all(const CmEventQueue& queue);
  u32 new_membership_number() {
    return ++last_membership_ != 0 ? last_membership_ : ++last_membership_;
  }

  // Returns the port that it bound. If the binding's port is zero, it chooses an ephemeral one.
  Result<u16> bind(Identifier& identifier, const Identifier::Binding& binding);
  Result<> check_alone(const Identifier& listener) const;
  void unbind(Identifier& identifier);

 private:
  using SpaceAndPort = std::pair<u16, u16>;

  struct Unclaimed {
    IncomingRequest request;
    Clock::time_point deadline;
  };

  CmStack(EventLoop& loop, const AddressBook& addresses, const IpHost& ip,
          StrictRequests& strict_requests)
      : loop_(loop), addresses_(addresses), ip_(ip), strict_requests_(strict_requests) {}
  Result<> check_free(const Identifier& identifier, const Identifier::Binding& binding) const;
  void receive(IncomingRequest request);
  const std::set<Identifier*>& bound_for(const IncomingRequest& request) const;
  bool is_strict(const IncomingRequest& request) const;
  bool offer(IncomingRequest& request);
  void review_unclaimed();

  EventLoop& loop_;
  const AddressBook& addresses_;
  const IpHost& ip_;
  StrictRequests& strict_requests_;
  std::vector<std::unique_ptr<CmPort>> ports_;
  std::map<SpaceAndPort, std::set<Identifier*>> bound_;
  std::map<u32, std::unique_ptr<Identifier>> identifiers_;
  u32 last_identifier_ = 0;
  u32 last_membership_ = 0;
  u32 ephemeral_turn_ = 0;
  std::vector<ObserverToken> failures_;
  std::list<Unclaimed> unclaimed_;
  EventLoop::Handle review_;
};

}  // namespace uhca::daemon
