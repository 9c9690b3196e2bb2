#include "device/local_host.h"

#include <fcntl.h>

#include "device/hca.h"

namespace uhca::device {

LocalHost::LocalHost(Hca& hca) : hca_(hca), ledger_(hca.registry(), [] {}) {}

hw::Bus& LocalHost::bus() { return hca_.device().bus(); }
const hw::DeviceInfo& LocalHost::info() const { return hca_.device().info(); }

Result<ibv_port_attr> LocalHost::query_port(u8 port) {
  return device::query_port(hca_.device(), port);
}

Result<std::vector<ibv_gid>> LocalHost::query_gids(u8 port) {
  return device::query_gids(hca_.device(), port);
}

Result<std::vector<u16>> LocalHost::query_pkeys(u8 port) {
  return device::query_pkeys(hca_.device(), port);
}

Result<> LocalHost::subscribe(verbs::ObjectId object, u64 cookie, int channel_fd) {
  Object* held = TRY(ledger_.held(object));
  if (channel_fd < 0) return {};
  auto channel = std::make_shared<Channel>();
  channel->fd.reset(fcntl(channel_fd, F_DUPFD_CLOEXEC, 0));
  if (!channel->fd) return fail_errno("cannot keep the channel of CQ {:#x}", object.number);
  channel->on_completion = [fd = channel->fd.get(), cookie] {
    // A full channel is readable already.
    [[maybe_unused]] const ssize_t written = write(fd, &cookie, sizeof cookie);
  };
  held->listeners.push_back(channel);
  channels_[object.number] = std::move(channel);
  return {};
}

Result<verbs::EventCounts> LocalHost::unsubscribe(verbs::ObjectId object) {
  if (object.kind == verbs::ObjectKind::kCq) channels_.erase(object.number);
  return verbs::EventCounts{};
}

Result<u32> LocalHost::open_xrcd(const verbs::XrcdRequest& request) {
  return ledger_.open_xrcd(Fd(fcntl(request.fd, F_DUPFD_CLOEXEC, 0)), request.open_flags);
}

Result<> LocalHost::open_xrc_target(u32 xrcd, QpNumber qp) {
  return ledger_.open_xrc_target(xrcd, qp);
}

void LocalHost::annotate(verbs::ObjectId object, std::string_view note) {
  if (const auto held = ledger_.held(object)) (*held)->note = note;
}

void LocalHost::explain(std::string_view cause) { hca_.explain(cause); }

}  // namespace uhca::device
