// Ethernet has no SA, so a port makes up its own paths and groups.
#pragma once

#include "hw/control/device.h"
#include "mad/sa/client.h"

namespace uhca::daemon {

class LocalAdministrator final : public mad::sa::Administrator {
 public:
  LocalAdministrator(EventLoop& loop, const hw::EthernetPort& port) : loop_(loop), port_(port) {}

  Result<ObserverToken> find_path(const mad::sa::Path& wanted, Duration timeout,
                                  PathCallback done) override;
  Result<ObserverToken> find_group(const mad::Gid& mgid, GroupCallback done) override;
  Result<ObserverToken> join(const mad::sa::Member& wanted, GroupCallback done) override;

 private:
  Result<u8> path_mtu() const;
  ObserverToken soon(std::function<void()> answer);

  EventLoop& loop_;
  const hw::EthernetPort& port_;
};

}  // namespace uhca::daemon
