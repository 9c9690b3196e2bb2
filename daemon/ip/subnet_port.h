// A SubnetPort is one adapter port as its IP interface and rdma_cm both use it: its state and its
// tables, and whom to ask for paths and groups.
#pragma once

#include "daemon/ip/local_administrator.h"
#include "daemon/ip/static_administrator.h"
#include "device/hca.h"

namespace uhca::daemon {

class SubnetPort {
 public:
  // `static_administrator` is null with real cards.
  static Result<std::unique_ptr<SubnetPort>> open(EventLoop& loop, device::HcaPort place,
                                                  StaticAdministrator* static_administrator);
  SubnetPort(const SubnetPort&) = delete;

  device::Hca& hca() const { return *place_.hca; }
  u8 number() const { return place_.number; }
  const mad::PortView& view() const { return view_; }
  mad::sa::Administrator& administrator();
  // Records a trouble of the port's IP interface, for --explain.
  void explain_ip(std::string_view cause) const;

  // The port's IPoIB interface is in this partition.
  u16 default_pkey() const { return view_.pkeys.at(0) | 0x8000; }
  // Leads from this port along a path that the SA gave.
  ibv_ah_attr address_along(const mad::sa::Path& path) const;

  // These hear of each event of the port, once view() shows it.
  Observers<>& changes() { return changes_; }

 private:
  SubnetPort(device::HcaPort place, StaticAdministrator* static_administrator)
      : place_(place), static_administrator_(static_administrator) {}
  Result<> refresh();
  void port_event(ibv_event_type event);

  device::HcaPort place_;
  StaticAdministrator* static_administrator_;
  mad::PortView view_;
  std::unique_ptr<mad::sa::Client> sa_client_;  // A port has one of these two.
  std::optional<LocalAdministrator> local_administrator_;
  Observers<> changes_;
  ObserverToken events_;
};

}  // namespace uhca::daemon
