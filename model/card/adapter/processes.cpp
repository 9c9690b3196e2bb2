#include "model/card/adapter/processes.h"

#include <poll.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <ranges>
#include <vector>

#include "base/pid_namespace.h"

namespace uhca::model {
namespace {

auto workers_of(FabricState& fabric, u32 window) {
  return std::span(fabric.workers).first(fabric.worker_limit.load()) |
         std::views::filter([window](const WorkerSlot& slot) { return slot.window == window; });
}

}  // namespace

Result<u32> Processes::admit(pid_t pid, Fd memory) {
  if (pid == 0) return fail_for_pid_namespace();
  reap();
  auto found = std::ranges::find(windows_, pid, [](const auto& entry) { return entry.second.pid; });
  if (found == windows_.end()) {
    const u32 window = free_window();
    if (window == 0) {
      return fail(ENOMEM, "a fabric serves at most {} processes at a time", kMaxWindows - 1);
    }
    if (arena_.at(ArenaAddress{window_start(window)}) == nullptr) {
      return fail(ENOMEM, "the daemon cannot map 1 GiB for process {} (is `ulimit -v` set?)", pid);
    }
    Process process{.pid = pid, .exit = Fd(syscall(SYS_pidfd_open, pid, 0))};
    if (process.exit) {
      process.exit_watch =
          TRY(loop_.watch(process.exit.get(), EPOLLIN, [this, window](u32) { on_exit(window); }));
    }
    found = windows_.emplace(window, std::move(process)).first;
    arena_.fabric().processes[window].store(pid);
  }
  auto& [window, process] = *found;
  ++process.uses;
  if (memory) process.memory = std::move(memory);
  return window;
}

// Returns the first free window with most of its room for shared pages left, or else any, or zero.
u32 Processes::free_window() const {
  u32 worn = 0;
  for (u32 window = 1; window < kMaxWindows; ++window) {
    if (windows_.contains(window)) continue;
    if (arena_.fabric().retired_bytes[window].load() < kWindowBytes / 4) return window;
    worn = window;
  }
  return worn;
}

// A pid may come again before the loop has seen its first owner exit, and without pidfds the loop
// never does.
void Processes::reap() {
  std::vector<u32> exited;
  for (const auto& [window, process] : windows_) {
    pollfd ready{.fd = process.exit.get(), .events = POLLIN};
    if (process.pid != 0 &&
        (process.exit ? poll(&ready, 1, 0) > 0 : kill(process.pid, 0) != 0 && errno == ESRCH)) {
      exited.push_back(window);
    }
  }
  for (const u32 window : exited) on_exit(window);
}

void Processes::on_exit(u32 window) {
  Process& process = windows_.at(window);
  process.pid = 0;
  process.exit_watch.cancel();
  process.exit.reset();
  process.memory.reset();

  arena_.fabric().processes[window].store(0);
  for (WorkerSlot& slot : workers_of(arena_.fabric(), window)) slot.storing.store(0);
  hooks_.exited();
  close_if_unused(window);
}

void Processes::release(u32 window) {
  const auto found = windows_.find(window);
  if (found == windows_.end() || found->second.uses == 0) return;
  if (--found->second.uses == 0) found->second.memory.reset();
  close_if_unused(window);
}

void Processes::close_if_unused(u32 window) {
  const Process& process = windows_.at(window);
  if (process.pid != 0 || process.uses != 0) return;
  windows_.erase(window);
  // Until now, a thread that died in a send queue has kept others out of its half-made update.
  for (WorkerSlot& slot : workers_of(arena_.fabric(), window)) {
    slot.inside.store(0);
    slot.window.store(0);
  }
  hooks_.closed();
  arena_.discard(ArenaAddress{window_start(window)}, kWindowBytes);
}

bool Processes::reaches(u32 window) const {
  const Process& process = windows_.at(window);
  // The kernel decides whether the call is allowed before it finds that the address is bad.
  char byte = 0;
  const iovec local{&byte, 1};
  const iovec nowhere{nullptr, 1};
  return process.memory || process_vm_readv(process.pid, &local, 1, &nowhere, 1, 0) >= 0 ||
         errno == EFAULT;
}

// The file stays with the address space that it was opened on, and is empty once that has gone.
bool Processes::has_lost_its_memory(u32 window) const {
  char byte = 0;
  return arena_.fabric().processes[window].load() == 0 ||
         pread(memory_fd(window), &byte, 1, 0) == 0;
}

int Processes::memory_fd(u32 window) const {
  const auto found = windows_.find(window);
  return found == windows_.end() ? -1 : found->second.memory.get();
}

}  // namespace uhca::model
