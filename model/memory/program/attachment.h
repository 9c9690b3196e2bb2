// A process's part in one fabric. It lasts as long as the process, since the application's pages
// and threads may refer to it after every device has been closed.
#pragma once

#include "model/memory/program/address_space.h"
#include "model/memory/program/process.h"

namespace uhca::model {

class Attachment {
 public:
  // Returns the process's attachment to the fabric that has this arena, and makes it if need be.
  static Result<Attachment*> join(Fd arena_file, Fd wake, u32 window);

  Arena& arena() const { return *arena_; }
  u32 window() const { return window_; }

  // Returns the calling thread's worker, with no search if the thread used this fabric last.
  Worker& worker() noexcept { return knows_worker() ? *current_.worker : find_worker(); }
  bool knows_worker() const noexcept { return current_.attachment == this; }
  // Does the same without malloc, so a thread that has no worker yet leaves its work to the daemon.
  Worker& worker_under_lock() { return knows_worker() ? *current_.worker : *bystander_; }

  // Calls `action(AddressSpace&)` under the lock, unless this is a forked child of the owner.
  template <class Action>
  bool with_memory(Action action) {
    const ProcessLock lock;
    if (!inherited()) action(*memory_);
    return !inherited();
  }

  // These two need the ProcessLock. The first skips attachments that were inherited through fork.
  template <class Action>
  static void for_each_memory(Action action) {
    for (Attachment* each = first_; each != nullptr; each = each->next_) {
      if (!each->inherited()) action(*each->memory_);
    }
  }
  static bool is_arena(u64 inode);

  // A forked child calls this, because the worker that its thread remembers is the parent's.
  static void forget_worker() { current_ = {}; }

 private:
  struct Current {
    Attachment* attachment;
    Worker* worker;
  };

  Attachment(std::unique_ptr<Arena> arena, u32 window);
  static Attachment* find(u64 inode);
  bool inherited() const { return owner_ != process_identity(); }
  Worker& find_worker() noexcept;

  [[gnu::tls_model("initial-exec")]] static inline thread_local constinit Current current_{};
  static inline constinit Attachment* first_ = nullptr;

  std::unique_ptr<Arena> arena_;
  u32 window_;
  u32 owner_ = 0;
  bool accepts_barriers_;
  std::unique_ptr<Worker> bystander_;
  std::unique_ptr<Worker> lander_;
  std::optional<AddressSpace> memory_;
  pthread_key_t thread_worker_{};
  Attachment* next_ = nullptr;
};

}  // namespace uhca::model
