// The verbs::Host of the daemon's own queue pairs: QP0 and QP1.
#pragma once

#include "device/ledger.h"

namespace uhca::device {

class Hca;

class LocalHost final : public verbs::Host {
 public:
  explicit LocalHost(Hca& hca);

  Result<> execute(ConstBytes in, Bytes out) override { return ledger_.execute(in, out); }
  hw::Bus& bus() override;
  const hw::DeviceInfo& info() const override;
  Result<ibv_port_attr> query_port(u8 port) override;
  Result<std::vector<ibv_gid>> query_gids(u8 port) override;
  Result<std::vector<u16>> query_pkeys(u8 port) override;
  // `channel_fd` is a non-blocking eventfd or pipe. There is nobody to take async events.
  Result<> subscribe(verbs::ObjectId object, u64 cookie, int channel_fd) override;
  Result<verbs::EventCounts> unsubscribe(verbs::ObjectId object) override;
  Result<u32> open_xrcd(const verbs::XrcdRequest& request) override;
  Result<> open_xrc_target(u32 xrcd, QpNumber qp) override;
  void annotate(verbs::ObjectId object, std::string_view note) override;
  void explain(std::string_view cause) override;

 private:
  struct Channel : Listener {
    Fd fd;
  };

  Hca& hca_;
  std::map<u32, std::shared_ptr<Channel>> channels_;  // by CQ
  Ledger ledger_;
};

}  // namespace uhca::device
