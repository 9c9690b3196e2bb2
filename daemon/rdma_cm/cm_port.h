// A CmPort is one adapter port as rdma_cm uses it, with its CM and its subnet administrator.
#pragma once

#include "daemon/rdma_cm/static_administrator.h"
#include "device/hca.h"
#include "mad/cm/manager.h"

namespace uhca::daemon {

class CmPort {
 public:
  CmPort(device::Hca& hca, u8 number, StaticAdministrator* static_administrator)
      : hca_(hca), number_(number), static_administrator_(static_administrator) {}
  CmPort(const CmPort&) = delete;
  ~CmPort();
  Result<> start(EventLoop& loop, mad::cm::Manager::Listeners listeners);

  device::Hca& hca() const { return hca_; }
  u8 number() const { return number_; }
  const mad::PortView& view() const { return view_; }
  mad::cm::Manager& manager() { return *manager_; }
  mad::sa::Administrator& administrator();

  // An IPoIB interface on this port would be in this partition.
  u16 default_pkey() const { return view_.pkeys.at(0) | 0x8000; }

 private:
  Result<> refresh();
  void announce_manager(bool running);
  void port_event(ibv_event_type event);

  device::Hca& hca_;
  u8 number_;
  StaticAdministrator* static_administrator_;
  mad::PortView view_;
  std::unique_ptr<mad::sa::Client> sa_client_;
  std::unique_ptr<mad::cm::Manager> manager_;
  ObserverToken events_;
};

}  // namespace uhca::daemon
