// One adapter that the daemon owns, silicon or software: its driver, its clients' objects, and the
// routing of its events.
#pragma once

#include <infiniband/verbs.h>

#include "base/observers.h"
#include "device/failure_flag.h"
#include "device/local_host.h"
#include "device/registry.h"
#include "mad/service.h"

namespace uhca::device {

class Hca final : private hw::DeviceListener {
 public:
  using Explain = std::function<void(std::string_view cause, pid_t client)>;

  // It fails with EINPROGRESS while the search that it has begun goes on.
  using FindMac = std::function<Result<ib::Mac>(const ib::Gid& peer)>;

  static Result<std::unique_ptr<Hca>> open(EventLoop& loop, std::unique_ptr<hw::OwnerBus> bus,
                                           std::string name, Explain explain,
                                           hw::DeviceOptions options = {});
  ~Hca() override { device_->set_listener(nullptr); }

  const std::string& name() const { return name_; }
  u8 port_count() const { return device_->info().port_count; }
  hw::Device& device() { return *device_; }
  Registry& registry() { return registry_; }
  verbs::Host& host() { return host_; }  // for the daemon's own queue pairs
  mad::Service& management() { return *management_; }
  int failure_page() const { return failure_->page(); }
  void raise_failure_flag() { failure_->raise(); }

  // A port's events, and IBV_EVENT_DEVICE_FATAL with port 0. Observers are told oldest first.
  Observers<u8, ibv_event_type>& events() { return events_; }

  // These three are for Ethernet. The port's IP interface gives the addresses and finds the MACs.
  Result<> set_roce_addresses(std::span<const ib::Gid> addresses, std::optional<u16> vlan);
  void find_macs_by(FindMac find) { find_mac_ = std::move(find); }
  Result<verbs::RocePeer> find_peer(const ibv_ah_attr& address);

  void explain(std::string_view cause, pid_t client = 0) { explain_(cause, client); }

 private:
  Hca(EventLoop& loop, std::unique_ptr<hw::OwnerBus> bus, std::unique_ptr<hw::Device> device)
      : bus_(std::move(bus)), device_(std::move(device)), registry_(loop, *device_) {}

  void completion_event(CqNumber cq) override;
  void queue_event(hw::EventType event, u32 number) override;
  void raw_queue_event(hw::EventType event, hw::QueueType type, u32 number) override;
  void port_event(u8 port, hw::PortChange change) override;
  void warning(const std::string& cause) override;
  void fatal_error(const std::string& cause) override;

  void lid_changed(u8 port);
  template <class Tell>
  void tell_listeners(ObjectKey key, Tell tell);

  std::string name_;
  Explain explain_;
  FindMac find_mac_;
  Observers<u8, ibv_event_type> events_;
  std::map<u8, ibv_port_attr> last_addressed_;  // each port as it was at its last LID event
  std::unique_ptr<FailureFlag> failure_;
  std::unique_ptr<hw::OwnerBus> bus_;
  std::unique_ptr<hw::Device> device_;
  Registry registry_;
  LocalHost host_{registry_, [this](std::string_view cause) { explain(cause); },
                  std::bind_front(&Hca::find_peer, this)};
  std::unique_ptr<mad::Service> management_;
};

struct HcaPort {
  Hca* hca = nullptr;
  u8 number = 0;

  bool operator==(const HcaPort&) const = default;
};

}  // namespace uhca::device
