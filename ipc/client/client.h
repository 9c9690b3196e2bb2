// A process's session with the daemon: the verbs::Host of the provider.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "ipc/client/channel.h"
#include "ipc/client/family_mutex.h"
#include "ipc/strict.h"
#include "verbs/host.h"

namespace uhca::ipc {

class Client final : public verbs::Host {
 public:
  // Whether the device with this sysfs directory is one of ours.
  static bool serves(const char* ibdev_path);

  static bool wants_routes();  // Whether the process runs under --routed.

  // `open_bus` turns the daemon's grant into this process's bus, whatever kind of card it is for.
  using OpenBus = Result<std::unique_ptr<hw::Bus>> (*)(hw::BusGrant);
  static Result<std::unique_ptr<Client>> open(const char* ibdev_path, OpenBus open_bus);

  // Gives ib_uverbs_async_event_desc records. Under the shim, the daemon's death adds a last one:
  // IBV_EVENT_DEVICE_FATAL.
  Fd release_async_fd() { return std::move(async_events_); }

  Result<> execute(ConstBytes in, Bytes out) override { return run_command(Op::kExecute, in, out); }
  hw::Bus& bus() override { return *bus_; }
  const hw::DeviceInfo& info() const override { return info_; }
  Result<ibv_port_attr> query_port(u8 port) override;
  Result<std::vector<ibv_gid>> query_gids(u8 port) override;
  Result<std::vector<u16>> query_pkeys(u8 port) override;
  Result<verbs::RocePeer> find_peer(const ibv_ah_attr& address) override;
  Result<> subscribe(verbs::ObjectId object, u64 cookie, int channel_fd) override;
  // Takes the object's unread records back, and counts those that the application has read.
  Result<verbs::EventCounts> unsubscribe(verbs::ObjectId object) override;
  Result<u32> open_xrcd(const verbs::XrcdRequest& request) override;
  Result<> open_xrc_target(u32 xrcd, QpNumber qp) override;
  Result<u32> add_flow_rule(const verbs::FlowRule& rule) override;
  Result<> remove_flow_rule(u32 number) override;
  void annotate(verbs::ObjectId object, std::string_view note) override;
  void explain(std::string_view cause) override;
  const std::atomic<u32>& failure() const override { return *failure_; }

  // These three serve programs that make firmware's objects themselves. The first succeeds even if
  // firmware refuses. A channel gives the cookie for each event of the types in `events`.
  Result<> execute_as_is(ConstBytes in, Bytes out) {
    return run_command(Op::kExecuteAsIs, in, out);
  }
  Result<Fd> open_channel() const;
  Result<> subscribe_raw(verbs::ObjectId object, u64 events, u64 cookie, int channel_fd);

  // Gives an address the LID and hop limit of the SA's path, if its GID is in another subnet.
  Result<ibv_ah_attr> route(const ibv_ah_attr& address);

  // Takes no lock and allocates nothing. Returns false if the daemon cannot be told.
  bool report_misuse(const MisuseReport& report);

 private:
  struct Unmap {
    void operator()(const std::atomic<u32>* page) const;
  };

  Client(Channel channel, std::string socket_path, DeviceAddress device)
      : channel_(std::move(channel)), socket_path_(std::move(socket_path)), device_(device) {}
  Result<> run_command(Op op, ConstBytes in, Bytes out);
  Result<Answer> call(Op op, ConstBytes head, ConstBytes tail = {}, int descriptor = -1);

  FamilyMutex mutex_;  // one request at a time
  Channel channel_;
  std::string socket_path_;
  DeviceAddress device_;
  Fd async_events_;
  hw::DeviceInfo info_;
  std::unique_ptr<const std::atomic<u32>, Unmap> failure_;
  std::unique_ptr<hw::Bus> bus_;
};

}  // namespace uhca::ipc
