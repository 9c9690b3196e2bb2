// The verbs::Host of the daemon's own queue pairs: QP0 and QP1.
#pragma once

#include <fcntl.h>

#include "device/ledger.h"
#include "device/port_query.h"

namespace uhca::device {

class LocalHost final : public verbs::Host {
 public:
  using Explain = std::function<void(std::string_view cause)>;
  using FindPeer = std::function<Result<verbs::RocePeer>(const ibv_ah_attr& address)>;

  LocalHost(Registry& registry, Explain explain, FindPeer find_peer)
      : device_(registry.device()),
        explain_(std::move(explain)),
        find_peer_(std::move(find_peer)),
        ledger_(registry, [] {}) {}

  Result<> execute(ConstBytes in, Bytes out) override { return ledger_.execute(in, out); }
  hw::Bus& bus() override { return device_.bus(); }
  const hw::DeviceInfo& info() const override { return device_.info(); }
  Result<ibv_port_attr> query_port(u8 port) override { return device::query_port(device_, port); }
  Result<std::vector<ibv_gid>> query_gids(u8 port) override {
    return device::query_gids(device_, port);
  }
  Result<std::vector<u16>> query_pkeys(u8 port) override {
    return device::query_pkeys(device_, port);
  }
  Result<verbs::RocePeer> find_peer(const ibv_ah_attr& address) override {
    return find_peer_(address);
  }
  // `channel_fd` is a non-blocking eventfd or pipe. There is nobody to take async events.
  Result<> subscribe(verbs::ObjectId object, u64 cookie, int channel_fd) override;
  Result<verbs::EventCounts> unsubscribe(verbs::ObjectId object) override;
  Result<u32> open_xrcd(const verbs::XrcdRequest& request) override {
    return ledger_.open_xrcd(Fd(fcntl(request.fd, F_DUPFD_CLOEXEC, 0)), request.open_flags);
  }
  Result<> open_xrc_target(u32 xrcd, QpNumber qp) override {
    return ledger_.open_xrc_target(xrcd, qp);
  }
  Result<u32> add_flow_rule(const verbs::FlowRule& rule) override {
    return ledger_.add_flow_rule(rule);
  }
  Result<> remove_flow_rule(u32 number) override { return ledger_.remove_flow_rule(number); }
  void annotate(verbs::ObjectId object, std::string_view note) override;
  void explain(std::string_view cause) override { explain_(cause); }

 private:
  struct Channel : Listener {
    Fd fd;
  };

  hw::Device& device_;
  Explain explain_;
  FindPeer find_peer_;
  std::map<u32, std::shared_ptr<Channel>> channels_;  // by CQ
  Ledger ledger_;
};

}  // namespace uhca::device
