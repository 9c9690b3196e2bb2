// `--sm static` has no SA to ask, so the daemon answers from the fabric's tables.
#pragma once

#include "mad/sa/client.h"
#include "software/backend.h"

namespace uhca::daemon {

class StaticAdministrator final : public mad::sa::Administrator {
 public:
  StaticAdministrator(EventLoop& loop, const software::Backend& backend)
      : loop_(loop), backend_(backend) {}

  bool in_charge() const { return backend_.managed_statically(); }

  Result<ObserverToken> find_path(const mad::sa::Path& wanted, Duration timeout,
                                  PathCallback done) override;
  Result<ObserverToken> find_group(const mad::Gid& mgid, GroupCallback done) override;
  Result<ObserverToken> join(const mad::sa::Member& wanted, GroupCallback done) override;

 private:
  Result<mad::sa::Path> trace(mad::sa::Path path);

  EventLoop& loop_;
  const software::Backend& backend_;
  // The switches flood every multicast LID, so a group is only an agreement among its members.
  std::map<mad::Gid, std::weak_ptr<mad::sa::Member>> groups_;
  u32 groups_made_ = 0;
};

}  // namespace uhca::daemon
