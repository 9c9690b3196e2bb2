#include "device/hca.h"

#include "device/roce.h"

namespace uhca::device {

Result<std::unique_ptr<Hca>> Hca::open(EventLoop& loop, std::unique_ptr<hw::OwnerBus> bus,
                                       std::string name, Explain explain,
                                       hw::DeviceOptions options) {
  auto failure = TRY(FailureFlag::create());
  auto device = TRY(hw::Device::open(*bus, loop, std::move(options)));
  std::unique_ptr<Hca> hca(new Hca(loop, std::move(bus), std::move(device)));
  hca->name_ = std::move(name);
  hca->explain_ = std::move(explain);
  hca->failure_ = std::move(failure);
  for (u8 port = 1; port <= hca->port_count(); ++port) {
    hca->last_addressed_[port] = TRY(query_port(*hca->device_, port));
  }
  hca->management_ = TRY(mad::Service::create(loop, *hca->device_, hca->host_));
  hca->device_->set_listener(hca.get());
  return hca;
}

Result<> Hca::set_roce_addresses(std::span<const ib::Gid> addresses, std::optional<u16> vlan) {
  hw::EthernetPort& port = device_->ethernet();
  const std::vector<ib::RoceAddress> before = port.gids();
  const Result<> outcome = port.set_addresses(addresses, vlan);
  if (port.gids() != before) port_event(1, hw::PortChange::kGuidsChanged);
  return outcome;
}

Result<verbs::RocePeer> Hca::find_peer(const ibv_ah_attr& address) {
  if (!device_->info().is_ethernet()) return fail(EOPNOTSUPP, "{} is not Ethernet", name_);
  if (const auto peer = TRY(find_evident_peer(*device_, address))) return *peer;
  if (!find_mac_) return fail(ENETUNREACH, "{} has no IP address from which to ask", name_);
  return verbs::RocePeer{TRY(find_mac_(std::to_array(address.grh.dgid.raw))),
                         device_->ethernet().gids()[address.grh.sgid_index].version,
                         ib::kUsualHopLimit};
}

template <class Tell>
void Hca::tell_listeners(ObjectKey key, Tell tell) {
  const Object* object = registry_.find(key);
  if (object == nullptr) return;
  for (const auto& weak : object->listeners) {
    if (const auto listener = weak.lock()) tell(*listener);
  }
}

void Hca::completion_event(CqNumber cq) {
  if (management_->completion_event(cq)) return;
  tell_listeners({ObjectType::kCq, raw(cq)}, [](const Listener& listener) {
    if (listener.on_completion) listener.on_completion();
  });
}

void Hca::queue_event(hw::EventType event, u32 number) {
  ObjectKey key{ObjectType::kQp, number};
  if (event == hw::EventType::kCqError) {
    key.type = ObjectType::kCq;
  } else if (event == hw::EventType::kSrqLimit || event == hw::EventType::kSrqCatastrophic) {
    key.type = registry_.find({ObjectType::kSrq, number}) != nullptr ? ObjectType::kSrq
                                                                     : ObjectType::kXrcSrq;
  }
  tell_listeners(key, [event](const Listener& listener) {
    if (listener.on_event) listener.on_event(event);
  });
}

// A raw packet QP that has both queues goes by its SQ.
void Hca::raw_queue_event(hw::EventType event, hw::QueueType type, u32 number) {
  ObjectKey key{type == hw::QueueType::kSq ? ObjectType::kSq : ObjectType::kRq, number};
  const Object* queue = registry_.find(key);
  if (key.type == ObjectType::kRq && queue != nullptr && queue->other_half) {
    key = {ObjectType::kSq, *queue->other_half};
  }
  tell_listeners(key, [event](const Listener& listener) {
    if (listener.on_event) listener.on_event(event);
  });
}

void Hca::port_event(u8 port, hw::PortChange change) {
  if (port == 0 || port > port_count()) return;
  management_->port_changed(port);
  switch (change) {
    case hw::PortChange::kActive:
      return events_.notify(port, IBV_EVENT_PORT_ACTIVE);
    case hw::PortChange::kDown:
    case hw::PortChange::kInitialized:
      return events_.notify(port, IBV_EVENT_PORT_ERR);
    case hw::PortChange::kLidChanged:
      return lid_changed(port);
    case hw::PortChange::kPkeysChanged:
      return events_.notify(port, IBV_EVENT_PKEY_CHANGE);
    case hw::PortChange::kGuidsChanged:
      return events_.notify(port, IBV_EVENT_GID_CHANGE);
    case hw::PortChange::kReregister:
      return events_.notify(port, IBV_EVENT_CLIENT_REREGISTER);
  }
}

// Firmware has one event for the port's own LID and for its subnet manager's.
void Hca::lid_changed(u8 port) {
  const auto now = query_port(*device_, port);
  if (!now) return;
  const ibv_port_attr before = std::exchange(last_addressed_[port], *now);
  const bool new_manager = now->sm_lid != before.sm_lid;
  if (!new_manager || now->lid != before.lid || now->lmc != before.lmc) {
    events_.notify(port, IBV_EVENT_LID_CHANGE);
  }
  if (new_manager) events_.notify(port, IBV_EVENT_SM_CHANGE);
}

void Hca::warning(const std::string& cause) { explain(fmt::format("{}: {}", name_, cause)); }

void Hca::fatal_error(const std::string& cause) {
  explain(fmt::format("{} has failed: {}", name_, cause));
  failure_->raise();
  events_.notify(0, IBV_EVENT_DEVICE_FATAL);
}

}  // namespace uhca::device
