#include "daemon/rdma_cm/cm_port.h"

#include "hw/layout/caps.h"
#include "ib/subnet.h"

namespace uhca::daemon {

Result<> CmPort::start(EventLoop& loop, mad::cm::Manager::Listeners listeners) {
  const hw::DeviceInfo& info = hca_.device().info();
  view_.node_guid = info.node_guid;
  view_.ack_delay = hw::CmdHcaCap::LocalCaAckDelay::get(info.general_caps);
  TRY(refresh());
  mad::Port& port = hca_.management().port(number_);
  sa_client_ = TRY(mad::sa::Client::create(port, view_));
  manager_ = TRY(mad::cm::Manager::create(loop, port, view_, std::move(listeners)));
  events_ = hca_.events().add([this](u8 number, ibv_event_type event) {
    if (number == number_) port_event(event);
  });
  announce_manager(true);
  return {};
}

CmPort::~CmPort() {
  if (manager_ != nullptr && hca_.device().health()) announce_manager(false);
}

// Connections work without IsCMSupported, so a function that may not change it still gets a CM.
void CmPort::announce_manager(bool running) {
  const auto done = hca_.management().set_capabilities(number_, ib::kHasConnectionManager, running);
  if (!done) hca_.explain("cannot change the port's IsCMSupported: " + done.error().message);
}

mad::sa::Administrator& CmPort::administrator() {
  if (static_administrator_ != nullptr && static_administrator_->in_charge()) {
    return *static_administrator_;
  }
  return *sa_client_;
}

Result<> CmPort::refresh() {
  const ibv_port_attr attr = TRY(device::query_port(hca_.device(), number_));
  const auto gids = TRY(device::query_gids(hca_.device(), number_));
  view_.pkeys = TRY(device::query_pkeys(hca_.device(), number_));
  view_.active = attr.state == IBV_PORT_ACTIVE;
  view_.requires_grh = (attr.flags & IBV_QPF_GRH_REQUIRED) != 0;
  view_.lid = Lid{attr.lid};
  view_.lmc = attr.lmc;
  view_.sm_lid = Lid{attr.sm_lid};
  view_.sm_sl = attr.sm_sl;
  view_.gids.clear();
  for (const ibv_gid& gid : gids) view_.gids.push_back(std::to_array(gid.raw));
  return {};
}

void CmPort::port_event(ibv_event_type event) {
  if (const auto done = refresh(); !done) hca_.explain(done.error().message);
  if (event == IBV_EVENT_PORT_ERR || event == IBV_EVENT_LID_CHANGE ||
      event == IBV_EVENT_SM_CHANGE || event == IBV_EVENT_CLIENT_REREGISTER) {
    sa_client_->memberships_lost();
  }
  if (event == IBV_EVENT_PKEY_CHANGE) sa_client_->pkeys_changed();
}

}  // namespace uhca::daemon
