// An Inventory is an adapter's objects as they were at about one moment: whose each is, what
// firmware says of it, and which others use it.
#pragma once

#include "daemon/status/describe.h"

namespace uhca::netlink {

struct Owner {
  pid_t pid = 0;    // It is zero for the daemon, whose objects are those that Linux's kernel has.
  u32 context = 0;  // Each ibv_context has one UAR, and is known by that UAR's number.
};

class Inventory {
 public:
  // Notes the objects of these types and their owners. It asks firmware nothing yet.
  Inventory(daemon::Server& server, device::Hca& hca, std::span<const device::ObjectType> types);
  Inventory(const Inventory&) = delete;

  // Asks firmware about the next few objects. Returns true once it has asked about all.
  Result<bool> advance();

  const std::map<device::ObjectKey, Owner>& owners() const { return owners_; }
  // An object that was destroyed before its turn is missing from these lists.
  const status::Client& described() const { return described_; }
  // These are the numbers of the QPs, SRQs and keys that use a CQ, SRQ or PD. A QP that has one CQ
  // for both its queues is there twice, since Linux counts it so.
  std::span<const u32> users_of(device::ObjectKey key) const;

 private:
  Result<> describe(device::ObjectKey key);

  device::Registry& registry_;
  std::map<device::ObjectKey, Owner> owners_;
  std::map<device::ObjectKey, Owner>::const_iterator next_;
  status::Client described_;
  std::map<device::ObjectKey, std::vector<u32>> users_;
};

}  // namespace uhca::netlink
