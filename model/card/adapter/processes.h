// Which process has which window of the arena.
//
// A process keeps its window until it has exited, and not merely until it has closed its devices:
// pages of its own memory may still lie there.
#pragma once

#include <functional>
#include <map>

#include "base/event_loop.h"
#include "model/shared/arena.h"

namespace uhca::model {

class Processes {
 public:
  struct Hooks {
    std::function<void()> exited;  // A process's workers will never go on.
    std::function<void()> closed;  // Nothing refers to a process's window any more.
  };

  Processes(EventLoop& loop, Arena& arena, Hooks hooks)
      : loop_(loop), arena_(arena), hooks_(std::move(hooks)) {}

  // Counts a use of the process's window, and returns the window.
  Result<u32> admit(pid_t pid, Fd memory);
  void release(u32 window);
  bool reaches(u32 window) const;  // The daemon may copy the process's memory.
  bool has_lost_its_memory(u32 window) const;
  int memory_fd(u32 window) const;

 private:
  struct Process {
    pid_t pid = 0;  // This is zero once the process has exited.
    u32 uses = 0;
    Fd memory;
    Fd exit;
    EventLoop::Handle exit_watch;
  };

  u32 free_window() const;
  void reap();
  void on_exit(u32 window);
  void close_if_unused(u32 window);

  EventLoop& loop_;
  Arena& arena_;
  Hooks hooks_;
  std::map<u32, Process> windows_;
};

}  // namespace uhca::model
