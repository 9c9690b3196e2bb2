// A node's rdma_cm: its identifiers, its port spaces, and the CM of each adapter port.
#pragma once

#include <list>
#include <set>

#include "daemon/ip/address_book.h"
#include "daemon/node/node.h"
#include "daemon/rdma_cm/identifier.h"

namespace uhca::daemon {

class CmStack {
 public:
  static constexpr u32 kMaxIdentifiers = 65'535;  // as many as librdmacm can index

  static Result<std::unique_ptr<CmStack>> start(EventLoop& loop, const Node& node,
                                                const AddressBook& addresses,
                                                StaticAdministrator* static_administrator);
  ~CmStack();

  u32 node() const { return node_; }
  const AddressBook& addresses() const { return addresses_; }
  const std::vector<std::unique_ptr<CmPort>>& ports() const { return ports_; }
  CmPort& default_port() const;  // the first that is active
  CmPort* port_with(const mad::Gid& gid) const;

  const std::map<u32, std::unique_ptr<Identifier>>& identifiers() const { return identifiers_; }
  Result<Identifier*> create(CmEventQueue& queue, u64 uid, u16 space, u8 qp_type);
  Result<Identifier*> find(u32 number, const CmEventQueue& queue) const;
  // With its unread events, and the requests that they announce.
  void destroy(Identifier& identifier);
  void destroy_all(const CmEventQueue& queue);
  u32 new_membership_number() {
    return ++last_membership_ != 0 ? last_membership_ : ++last_membership_;
  }

  // Returns the port, which is chosen if the binding's is zero.
  Result<u16> bind(Identifier& identifier, const Identifier::Binding& binding);
  Result<> check_alone(const Identifier& listener) const;
  void unbind(Identifier& identifier);

 private:
  using SpaceAndPort = std::pair<u16, u16>;

  struct Unclaimed {
    IncomingRequest request;
    Clock::time_point deadline;
  };

  CmStack(EventLoop& loop, u32 node, const AddressBook& addresses)
      : loop_(loop), node_(node), addresses_(addresses) {}
  Result<> check_free(const Identifier& identifier, const Identifier::Binding& binding) const;
  void receive(IncomingRequest request);
  bool offer(IncomingRequest& request);
  void review_unclaimed();

  EventLoop& loop_;
  u32 node_;
  const AddressBook& addresses_;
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
