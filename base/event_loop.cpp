#include "base/event_loop.h"

#include <poll.h>

#include <algorithm>
#include <array>

namespace uhca {

// Null once the call has been made or cancelled.
std::function<void()>* EventLoop::find_deferred(u64 number) {
  const u64 index = number - first_deferred_;
  return index < deferred_.size() && deferred_[index] ? &deferred_[index] : nullptr;
}

EventLoop::Handle& EventLoop::Handle::operator=(Handle&& other) noexcept {
  cancel();
  loop_ = std::exchange(other.loop_, nullptr);
  id_ = other.id_;
  deferred_ = other.deferred_;
  return *this;
}

void EventLoop::Handle::cancel() {
  if (loop_ == nullptr) return;
  EventLoop& loop = *std::exchange(loop_, nullptr);
  // The callbacks are destroyed outside their containers, since they may own further handles.
  if (deferred_) {
    if (auto* call = loop.find_deferred(id_)) std::exchange(*call, {});
  } else if (auto deadline = loop.deadlines_.extract(id_)) {
    loop.timers_.extract({deadline.mapped(), id_});
  } else if (auto watch = loop.watches_.extract(id_)) {
    epoll_ctl(loop.epoll_.get(), EPOLL_CTL_DEL, watch.mapped().fd, nullptr);
  }
}

bool EventLoop::Handle::pending() const {
  if (loop_ == nullptr) return false;
  return deferred_ ? loop_->find_deferred(id_) != nullptr
                   : loop_->watches_.contains(id_) || loop_->deadlines_.contains(id_);
}

Result<std::unique_ptr<EventLoop>> EventLoop::create() {
  std::unique_ptr<EventLoop> loop(new EventLoop);
  loop->epoll_.reset(epoll_create1(EPOLL_CLOEXEC));
  if (!loop->epoll_) return fail_errno("cannot create the event loop");
  return loop;
}

Result<EventLoop::Handle> EventLoop::watch(int fd, u32 epoll_events,
                                           std::function<void(u32)> callback) {
  const u64 id = next_id_++;
  epoll_event event{.events = epoll_events, .data = {.u64 = id}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
    return fail_errno("cannot watch descriptor {}", fd);
  }
  watches_[id] = {fd, std::make_shared<std::function<void(u32)>>(std::move(callback))};
  return Handle(this, id);
}

void EventLoop::change_events(const Handle& watch, u32 epoll_events) {
  const auto found = watches_.find(watch.id_);
  if (found == watches_.end()) return;
  epoll_event event{.events = epoll_events, .data = {.u64 = watch.id_}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, found->second.fd, &event);
}

EventLoop::Handle EventLoop::after(Duration delay, std::function<void()> callback) {
  if (delay <= Duration::zero()) {
    deferred_.push_back(std::move(callback));
    return {this, first_deferred_ + deferred_.size() - 1, true};
  }
  const u64 id = next_id_++;
  const auto deadline = Clock::now() + delay;
  deadlines_[id] = deadline;
  timers_[{deadline, id}] = std::move(callback);
  return {this, id};
}

void EventLoop::run() {
  while (!stopped_) run_once(1h);
  stopped_ = false;
}

void EventLoop::run_once(Duration longest_wait) {
  if (!deferred_.empty()) {
    longest_wait = Duration::zero();
  } else if (!timers_.empty()) {
    const Duration until_timer = timers_.begin()->first.first - Clock::now();
    longest_wait = std::clamp(until_timer, Duration::zero(), longest_wait);
  }
  wait(longest_wait);
  run_deferred();
  if (run_timers()) run_deferred();
}

void EventLoop::wait(Duration timeout) {
  if (timeout > Duration::zero() && timeout < 4ms) {
    // epoll_wait counts in milliseconds, and RNR timers start at ten microseconds.
    pollfd ready{.fd = epoll_.get(), .events = POLLIN};
    const timespec span{.tv_sec = 0, .tv_nsec = timeout.count()};
    if (ppoll(&ready, 1, &span, nullptr) <= 0) return;
    timeout = Duration::zero();
  }
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout / 1ms);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    const auto found = watches_.find(u64{event.data.u64});
    if (found == watches_.end()) continue;
    const auto callback = found->second.callback;  // outlives a cancel from inside
    (*callback)(event.events);
  }
}

bool EventLoop::run_timers() {
  const auto now = Clock::now();
  bool ran = false;
  while (!timers_.empty() && timers_.begin()->first.first <= now) {
    const auto timer = timers_.extract(timers_.begin());
    deadlines_.erase(timer.key().second);
    timer.mapped()();
    ran = true;
  }
  return ran;
}

void EventLoop::run_deferred() {
  // A few passes let a chain of deferred calls finish, yet cannot starve the descriptors.
  size_t done = 0;
  for (int pass = 0; pass < 12; ++pass) {
    for (const size_t end = deferred_.size(); done < end; ++done) {
      if (const auto callback = std::exchange(deferred_[done], {})) callback();
    }
  }
  deferred_.erase(deferred_.begin(), deferred_.begin() + done);
  first_deferred_ += done;
}

}  // namespace uhca
