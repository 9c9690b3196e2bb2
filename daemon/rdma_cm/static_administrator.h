// `--sm static` has no SA to ask, so the daemon answers from the fabric's tables.
#pragma once

#include "mad/sa/client.h"
#include "model/network/fabric.h"

namespace uhca::daemon {

class StaticAdministrator final : public mad::sa::Administrator {
 public:
  StaticAdministrator(EventLoop& loop, const model::Fabric& fabric)
      : loop_(loop), fabric_(fabric) {}

  bool in_charge() const { return fabric_.managed_statically(); }

  Result<ObserverToken> find_path(const mad::sa::Path& wanted, Duration timeout,
                                  PathCallback done) override;
  Result<ObserverToken> join(const mad::sa::Member& wanted, JoinCallback done) override;

 private:
  std::optional<model::PortId> port_with(const mad::Gid& gid);
  Result<mad::sa::Path> trace(mad::sa::Path path);

  EventLoop& loop_;
  const model::Fabric& fabric_;
  std::map<u64, model::PortId> ports_by_guid_;
  // The switches flood every multicast LID, so a group is only an agreement among its members.
  std::map<mad::Gid, std::weak_ptr<mad::sa::Member>> groups_;
  u32 groups_made_ = 0;
};

}  // namespace uhca::daemon
