// A CmPort is one adapter port as rdma_cm uses it, with its CM.
#pragma once

#include "daemon/ip/subnet_port.h"
#include "mad/cm/manager.h"

namespace uhca::daemon {

class CmPort {
 public:
  explicit CmPort(SubnetPort& port) : port_(port) {}
  CmPort(const CmPort&) = delete;
  ~CmPort();
  Result<> start(EventLoop& loop, mad::cm::Manager::Listeners listeners);

  SubnetPort& subnet_port() const { return port_; }
  device::Hca& hca() const { return port_.hca(); }
  u8 number() const { return port_.number(); }
  const mad::PortView& view() const { return port_.view(); }
  mad::cm::Manager& manager() { return *manager_; }
  mad::sa::Administrator& administrator() { return port_.administrator(); }

 private:
  void announce_manager(bool running);

  SubnetPort& port_;
  std::unique_ptr<mad::cm::Manager> manager_;
};

}  // namespace uhca::daemon
