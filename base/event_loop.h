// The daemon's one thread: descriptors, timers and deferred calls.
#pragma once

#include <sys/epoll.h>

#include <chrono>
#include <functional>
#include <memory>
#include <utility>

#include "base/result.h"
#include "base/types.h"

namespace uhca {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;

class EventLoop {
 public:
  // Cancels its watch or timer when destroyed, which a callback may do to its own handle.
  class Handle {
   public:
    Handle() = default;
    Handle(Handle&& other) noexcept
        : loop_(std::exchange(other.loop_, nullptr)), id_(other.id_), deferred_(other.deferred_) {}
    Handle& operator=(Handle&& other) noexcept;
    ~Handle() { cancel(); }

    void cancel();
    bool pending() const;  // false once cancelled, or once a timer has fired

   private:
    friend class EventLoop;
    Handle(EventLoop* loop, u64 id, bool deferred = false)
        : loop_(loop), id_(id), deferred_(deferred) {}

    EventLoop* loop_ = nullptr;
    u64 id_ = 0;
    bool deferred_ = false;
  };

  static Result<std::unique_ptr<EventLoop>> create();
  ~EventLoop();

  // Level-triggered. Destroy the handle before closing `fd`.
  Result<Handle> watch(int fd, u32 epoll_events, std::function<void(u32 events)> callback);
  void change_events(const Handle& watch, u32 epoll_events);

  // A delay of zero runs the callback before the loop next sleeps, with no system call.
  [[nodiscard]] Handle after(Duration delay, std::function<void()> callback);

  void run();  // until stop()
  void stop();
  void run_once(Duration longest_wait);

 private:
  struct State;
  explicit EventLoop(std::unique_ptr<State> state);
  bool run_timers();  // false if none was due
  void run_deferred();
  void wait(Duration timeout);

  std::unique_ptr<State> state_;
};

}  // namespace uhca
