// The daemon's main thread: descriptors, timers and deferred calls.
#pragma once

#include <sys/epoll.h>

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "base/types.h"

namespace uhca {

using namespace std::chrono_literals;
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
  EventLoop(const EventLoop&) = delete;

  // Level-triggered. Destroy the handle before closing `fd`.
  Result<Handle> watch(int fd, u32 epoll_events, std::function<void(u32 events)> callback);
  void change_events(const Handle& watch, u32 epoll_events);

  // A delay of zero runs the callback before the loop next sleeps, with no system call.
  [[nodiscard]] Handle after(Duration delay, std::function<void()> callback);

  void run();  // until stop()
  void stop() { stopped_ = true; }
  void run_once(Duration longest_wait);

 private:
  struct Watch {
    int fd;
    std::shared_ptr<std::function<void(u32)>> callback;
  };

  EventLoop() = default;
  std::function<void()>* find_deferred(u64 number);
  bool run_timers();  // false if none was due
  void run_deferred();
  void wait(Duration timeout);

  Fd epoll_;
  u64 next_id_ = 1;
  bool stopped_ = false;
  std::unordered_map<u64, Watch> watches_;
  std::unordered_map<u64, Clock::time_point> deadlines_;
  std::map<std::pair<Clock::time_point, u64>, std::function<void()>> timers_;
  std::vector<std::function<void()>> deferred_;
  u64 first_deferred_ = 0;  // the number of its first entry
};

}  // namespace uhca
