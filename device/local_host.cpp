#include "device/local_host.h"

namespace uhca::device {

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

void LocalHost::annotate(verbs::ObjectId object, std::string_view note) {
  if (const auto held = ledger_.held(object)) (*held)->note = note;
}

}  // namespace uhca::device
