#include "daemon/ip/subnet_port.h"

#include "hw/layout/caps.h"

namespace uhca::daemon {

Result<std::unique_ptr<SubnetPort>> SubnetPort::open(EventLoop& loop, device::HcaPort place,
                                                     StaticAdministrator* static_administrator) {
  std::unique_ptr<SubnetPort> port(new SubnetPort(place, static_administrator));
  const hw::DeviceInfo& info = place.hca->device().info();
  port->view_.node_guid = info.node_guid;
  port->view_.ack_delay = hw::CmdHcaCap::LocalCaAckDelay::get(info.general_caps);
  TRY(port->refresh());
  if (info.is_ethernet()) {
    port->local_administrator_.emplace(loop, place.hca->device().ethernet());
  } else {
    port->sa_client_ =
        TRY(mad::sa::Client::create(place.hca->management().port(place.number), port->view_));
  }
  port->events_ = place.hca->events().add([self = port.get()](u8 number, ibv_event_type event) {
    if (number == self->number()) self->port_event(event);
    if (event != IBV_EVENT_DEVICE_FATAL) return;
    self->view_.active = false;
    self->changes_.notify();
  });
  return port;
}

ibv_ah_attr SubnetPort::address_along(const mad::sa::Path& path) const {
  ibv_ah_attr address{.dlid = raw(path.dlid),
                      .sl = path.sl,
                      .src_path_bits = view_.path_bits(path.slid),
                      .static_rate = path.rate,
                      .is_global = path.has_grh() || view_.requires_grh,
                      .port_num = number()};
  if (address.is_global == 0) return address;
  address.grh = {.flow_label = path.flow_label,
                 .sgid_index = view_.gid_index(path.sgid, path.roce_version).value_or(0),
                 .hop_limit = path.hop_limit,
                 .traffic_class = path.traffic_class};
  std::ranges::copy(path.dgid, address.grh.dgid.raw);
  return address;
}

mad::sa::Administrator& SubnetPort::administrator() {
  if (local_administrator_) return *local_administrator_;
  if (static_administrator_ != nullptr && static_administrator_->in_charge()) {
    return *static_administrator_;
  }
  return *sa_client_;
}

void SubnetPort::explain_ip(std::string_view cause) const {
  hca().explain(view_.is_ethernet() ? fmt::format("IP on {}: {}", hca().name(), cause)
                                    : fmt::format("IPoIB on port {}: {}", number(), cause));
}

Result<> SubnetPort::refresh() {
  const ibv_port_attr attr = TRY(device::query_port(hca().device(), number()));
  const auto gids = TRY(device::query_gids(hca().device(), number()));
  view_.pkeys = TRY(device::query_pkeys(hca().device(), number()));
  view_.active = attr.state == IBV_PORT_ACTIVE;
  view_.requires_grh = (attr.flags & IBV_QPF_GRH_REQUIRED) != 0;
  view_.lid = Lid{attr.lid};
  view_.lmc = attr.lmc;
  view_.sm_lid = Lid{attr.sm_lid};
  view_.sm_sl = attr.sm_sl;
  view_.gids.clear();
  for (const ibv_gid& gid : gids) view_.gids.push_back(std::to_array(gid.raw));
  view_.roce_versions.clear();
  for (const ib::RoceAddress& entry : hca().device().ethernet().gids())
    view_.roce_versions.push_back(entry.version);
  return {};
}

void SubnetPort::port_event(ibv_event_type event) {
  if (const auto done = refresh(); !done) hca().explain(done.error().message);
  if (sa_client_ == nullptr) return changes_.notify();
  if (event == IBV_EVENT_PORT_ERR || event == IBV_EVENT_LID_CHANGE ||
      event == IBV_EVENT_SM_CHANGE || event == IBV_EVENT_CLIENT_REREGISTER) {
    sa_client_->memberships_lost();
  }
  if (event == IBV_EVENT_PKEY_CHANGE) sa_client_->pkeys_changed();
  changes_.notify();
}

}  // namespace uhca::daemon
