// A process's part in one fabric. It lasts as long as the process, since the application's pages
// and threads may refer to it after every device has been closed.
#pragma once

#include <mutex>

#include "model/bus/address_space.h"
#include "model/engine/worker.h"

namespace uhca::model {

class Attachment {
 public:
  // The process's attachment to the fabric whose arena this is, made at the first call.
  static Result<Attachment*> join(Fd arena_file, Fd wake, u32 window);

  Arena& arena() const { return *arena_; }

  // The calling thread's, which takes no search if the thread used this fabric last.
  Worker& worker() noexcept { return knows_worker() ? *current_.worker : find_worker(); }
  bool knows_worker() const noexcept { return current_.attachment == this; }

  // Calls `action(AddressSpace&)` under the lock, unless this is a forked child of the owner.
  template <class Action>
  bool with_memory(Action action) {
    const Lock lock;
    if (!inherited_) action(memory_);
    return !inherited_;
  }

 private:
  // One for all attachments, which the memory hooks and fork take too.
  struct Lock {
    Lock();
    Lock(const Lock&) = delete;
    ~Lock();
  };
  struct Current {
    Attachment* attachment;
    Worker* worker;
  };

  Attachment(std::unique_ptr<Arena> arena, u64 inode, u32 window);
  Worker& find_worker() noexcept;
  static void watch_process();
  template <class Action>
  static void from_hook(Action action) noexcept;

  [[gnu::tls_model("initial-exec")]] static inline thread_local constinit Current current_{};

  std::unique_ptr<Arena> arena_;
  u64 inode_;
  u32 window_;
  bool inherited_ = false;
  bool accepts_barriers_;
  AddressSpace memory_;
  std::unique_ptr<Worker> bystander_;
  pthread_key_t thread_worker_{};
  Attachment* next_ = nullptr;
};

}  // namespace uhca::model
