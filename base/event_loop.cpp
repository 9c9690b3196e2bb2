#include "base/event_loop.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <vector>

#include "base/fd.h"

namespace uhca {

struct EventLoop::State {
  struct Watch {
    int fd;
    std::shared_ptr<std::function<void(u32)>> callback;
  };

  // Null once the call has been made or cancelled.
  std::function<void()>* find_deferred(u64 number) {
    const u64 index = number - first_deferred;
    return index < deferred.size() && deferred[index] ? &deferred[index] : nullptr;
  }

  Fd epoll;
  u64 next_id = 1;
  bool stopped = false;
  std::unordered_map<u64, Watch> watches;
  std::unordered_map<u64, Clock::time_point> deadlines;
  std::map<std::pair<Clock::time_point, u64>, std::function<void()>> timers;
  std::vector<std::function<void()>> deferred;
  u64 first_deferred = 0;  // the number of its first entry
};

EventLoop::Handle& EventLoop::Handle::operator=(Handle&& other) noexcept {
  cancel();
  loop_ = std::exchange(other.loop_, nullptr);
  id_ = other.id_;
  deferred_ = other.deferred_;
  return *this;
}

void EventLoop::Handle::cancel() {
  if (loop_ == nullptr) return;
  State& state = *std::exchange(loop_, nullptr)->state_;
  // The callbacks are destroyed outside their containers, since they may own further handles.
  if (deferred_) {
    if (auto* call = state.find_deferred(id_)) std::exchange(*call, {});
  } else if (auto deadline = state.deadlines.extract(id_)) {
    state.timers.extract({deadline.mapped(), id_});
  } else if (auto watch = state.watches.extract(id_)) {
    epoll_ctl(state.epoll.get(), EPOLL_CTL_DEL, watch.mapped().fd, nullptr);
  }
}

bool EventLoop::Handle::pending() const {
  if (loop_ == nullptr) return false;
  State& state = *loop_->state_;
  return deferred_ ? state.find_deferred(id_) != nullptr
                   : state.watches.contains(id_) || state.deadlines.contains(id_);
}

EventLoop::EventLoop(std::unique_ptr<State> state) : state_(std::move(state)) {}
EventLoop::~EventLoop() = default;

Result<std::unique_ptr<EventLoop>> EventLoop::create() {
  auto state = std::make_unique<State>();
  state->epoll.reset(epoll_create1(EPOLL_CLOEXEC));
  if (!state->epoll) return fail_errno("cannot create the event loop");
  return std::unique_ptr<EventLoop>(new EventLoop(std::move(state)));
}

Result<EventLoop::Handle> EventLoop::watch(int fd, u32 epoll_events,
                                           std::function<void(u32)> callback) {
  const u64 id = state_->next_id++;
  epoll_event event{.events = epoll_events, .data = {.u64 = id}};
  if (epoll_ctl(state_->epoll.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
    return fail_errno("cannot watch descriptor {}", fd);
  }
  state_->watches[id] = {fd, std::make_shared<std::function<void(u32)>>(std::move(callback))};
  return Handle(this, id);
}

void EventLoop::change_events(const Handle& watch, u32 epoll_events) {
  const auto found = state_->watches.find(watch.id_);
  if (found == state_->watches.end()) return;
  epoll_event event{.events = epoll_events, .data = {.u64 = watch.id_}};
  epoll_ctl(state_->epoll.get(), EPOLL_CTL_MOD, found->second.fd, &event);
}

EventLoop::Handle EventLoop::after(Duration delay, std::function<void()> callback) {
  if (delay <= Duration::zero()) {
    state_->deferred.push_back(std::move(callback));
    return {this, state_->first_deferred + state_->deferred.size() - 1, true};
  }
  const u64 id = state_->next_id++;
  const auto deadline = Clock::now() + delay;
  state_->deadlines[id] = deadline;
  state_->timers[{deadline, id}] = std::move(callback);
  return {this, id};
}

void EventLoop::run() {
  while (!state_->stopped) run_once(std::chrono::hours(1));
  state_->stopped = false;
}

void EventLoop::stop() { state_->stopped = true; }

void EventLoop::run_once(Duration longest_wait) {
  if (!state_->deferred.empty()) {
    longest_wait = Duration::zero();
  } else if (!state_->timers.empty()) {
    const Duration until_timer = state_->timers.begin()->first.first - Clock::now();
    longest_wait = std::clamp(until_timer, Duration::zero(), longest_wait);
  }
  wait(longest_wait);
  run_deferred();
  if (run_timers()) run_deferred();
}

void EventLoop::wait(Duration timeout) {
  using std::chrono::milliseconds;
  if (timeout > Duration::zero() && timeout < milliseconds(4)) {
    // epoll_wait counts in milliseconds, and RNR timers start at ten microseconds.
    pollfd ready{.fd = state_->epoll.get(), .events = POLLIN};
    const timespec span{.tv_sec = 0, .tv_nsec = timeout.count()};
    if (ppoll(&ready, 1, &span, nullptr) <= 0) return;
    timeout = Duration::zero();
  }
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(state_->epoll.get(), events.data(), events.size(),
                               std::chrono::floor<milliseconds>(timeout).count());
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    const auto found = state_->watches.find(u64{event.data.u64});
    if (found == state_->watches.end()) continue;
    const auto callback = found->second.callback;  // outlives a cancel from inside
    (*callback)(event.events);
  }
}

bool EventLoop::run_timers() {
  const auto now = Clock::now();
  bool ran = false;
  while (!state_->timers.empty() && state_->timers.begin()->first.first <= now) {
    const auto timer = state_->timers.extract(state_->timers.begin());
    state_->deadlines.erase(timer.key().second);
    timer.mapped()();
    ran = true;
  }
  return ran;
}

void EventLoop::run_deferred() {
  // A few passes let a chain of deferred calls finish, yet cannot starve the descriptors.
  auto& deferred = state_->deferred;
  size_t done = 0;
  for (int pass = 0; pass < 12; ++pass) {
    for (const size_t end = deferred.size(); done < end; ++done) {
      if (const auto callback = std::exchange(deferred[done], {})) callback();
    }
  }
  deferred.erase(deferred.begin(), deferred.begin() + done);
  state_->first_deferred += done;
}

}  // namespace uhca
