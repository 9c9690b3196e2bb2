#include "provider/ops/session.h"

#include <unistd.h>

#include <algorithm>
#include <ctime>

namespace uhca::provider {
namespace {

constexpr int kAcknowledgementSeconds = 5;

// Returns what is still owed after `patience`.
verbs::EventCounts wait_for_acknowledgements(const Acknowledgements& done, verbs::EventCounts read,
                                             Duration patience) {
  const auto shortfall = [](u32 due, u32 paid) {
    return static_cast<u32>(std::max<int>(due - paid, 0));
  };
  const auto end = (std::chrono::steady_clock::now() + patience).time_since_epoch();
  const timespec deadline{end / 1s, end % 1s / 1ns};
  verbs::EventCounts owed;
  pthread_mutex_lock(&done.mutex);
  do {
    owed.async = shortfall(read.async, done.async);
    owed.completion = done.completion != nullptr ? shortfall(read.completion, *done.completion) : 0;
  } while (owed.async + owed.completion != 0 &&
           pthread_cond_clockwait(&done.condition, &done.mutex, CLOCK_MONOTONIC, &deadline) == 0);
  pthread_mutex_unlock(&done.mutex);
  return owed;
}

}  // namespace

Session::~Session() {
  strict_.reset();
  while (!handles_.empty()) handles_.erase(handles_.begin());
}

void Session::forget_lost_descriptors() const {
  if (!command_file_.is_at(handle_->cmd_fd)) handle_->cmd_fd = -1;
  if (!async_file_.is_at(handle_->async_fd)) handle_->async_fd = -1;
}

Result<> Session::check_alive(std::string_view verb) const {
  // A QP decides for itself, since a program may move it to ERR or RESET before destroying it.
  static constexpr std::array<std::string_view, 8> kWindingUp = {
      "destroy_", "dealloc_", "dereg_", "free_", "close_", "detach_", "modify_qp", "query_qp"};
  const auto begins_verb = [verb](std::string_view start) { return verb.starts_with(start); };
  if (!host_->failed() || std::ranges::any_of(kWindingUp, begins_verb)) return {};
  return fail(EIO, "the device has failed, or its daemon has gone");
}

void Session::drop(Handle& handle) {
  // The handle's destructor may call the application's allocator, so it runs after the unlock.
  decltype(handles_)::node_type node;
  const std::lock_guard lock(handles_mutex_);
  node = handles_.extract({handle.rank(), &handle});
}

Result<> Session::subscribe(verbs::ObjectId object, const void* cookie, int channel_fd,
                            u64 raw_events) {
  const std::lock_guard lock(subscriptions_mutex_);
  return host_->subscribe_raw(object, raw_events, reinterpret_cast<u64>(cookie), channel_fd);
}

Result<> Session::destroy_subscribed(verbs::FirmwareObject& object,
                                     std::optional<verbs::ObjectId> id, u32 subscriptions) {
  const std::lock_guard lock(subscriptions_mutex_);
  TRY(object.destroy());
  for (; id && subscriptions != 0; --subscriptions) (void)host_->unsubscribe(*id);
  return {};
}

bool Session::await(const Acknowledgements& acknowledgements, verbs::EventCounts read,
                    verbs::ObjectId id) const {
  const std::string_view kind = id.kind == verbs::ObjectKind::kCq    ? "cq"
                                : id.kind == verbs::ObjectKind::kSrq ? "srq"
                                                                     : "qp";
  verbs::EventCounts owed = wait_for_acknowledgements(acknowledgements, read, 100ms);
  if (owed.async + owed.completion == 0) return true;
  host_->refuse(0, "destroy_{} {:#x}: waiting up to {} s for {} unacknowledged events; call {}",
                kind, id.number, kAcknowledgementSeconds, owed.async + owed.completion,
                owed.completion != 0 ? "ibv_ack_cq_events" : "ibv_ack_async_event");
  owed = wait_for_acknowledgements(acknowledgements, read, kAcknowledgementSeconds * 1s);
  return owed.async + owed.completion == 0;
}

int Session::refuse(std::string_view verb, u32 number, const Error& error) const noexcept {
  if (number == kNoNumber) {
    host_->refuse(error.code, "{}: {}", verb, error.message);
  } else {
    host_->refuse(error.code, "{} {:#x}: {}", verb, number, error.message);
  }
  return errno = error.code;
}

}  // namespace uhca::provider
