// The calls that change a program's mappings, each with what the software adapter has to hear of
// it. Until the adapter's bus has installed its hooks, they pass straight through.
//
// `call` makes the real call, and returns what the system call would: -1 with errno on failure.
#pragma once

#include <sys/mman.h>

#include <optional>

#include "base/blocked_signals.h"
#include "base/memory_hooks.h"
#include "shim/shim.h"

namespace uhca::shim {

extern constinit std::atomic<const MemoryHooks*> memory_hooks;
extern constinit std::atomic<FreeHook*> free_hook;

// Pages that are about to change. The device is held off them for as long as this lives. No signal
// handler runs meanwhile, since one that never returned would leave them held.
class PendingChange {
 public:
  PendingChange(u64 address, u64 length);
  PendingChange(const PendingChange&) = delete;
  ~PendingChange() { report(MemoryChange::kNone); }

  // Says what became of the pages past the first `kept` bytes.
  void report(MemoryChange change, int argument = 0, u64 kept = 0);

  // For pages that are to grow or move.
  Remap prepare_to_remap(u64 new_length, bool may_move) const;
  void remapped(u64 address, u64 length, bool source_stays);

 private:
  const MemoryHooks* hooks_;
  u64 address_;
  u64 length_ = 0;  // of what has yet to be reported
  u64 registrations_ = 0;
  std::optional<BlockedSignals> undisturbed_;
};

// For memory that the kernel has just given the program.
void note_new_mapping(u64 address, u64 length);
void note_early_advice(u64 address, u64 length);
bool is_disguised(u64 address, u64 length);
u64 mapping_length(u64 address);
// False, with errno set, if the fork must not happen.
bool prepare_to_fork();

// Set when the hooks come, if free and realloc go on to glibc's.
extern constinit std::atomic<const MemoryHooks*> allocator_hooks;
bool allocator_is_glibcs();

template <class Call>
long watch_munmap(u64 address, u64 length, Call call) {
  PendingChange change(address, length);
  const long result = call();
  if (result == 0) change.report(MemoryChange::kUnmapped);
  return result;
}

template <class Call>
long watch_mmap(u64 address, u64 length, int flags, Call call) {
  const bool replaces = (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED;
  PendingChange change(address, replaces ? length : 0);
  const long result = call();
  if (result != -1)
    replaces ? change.report(MemoryChange::kUnmapped) : note_new_mapping(result, length);
  return result;
}

// Whether mremap would take these arguments, and then move the pages or add to them.
bool grows_or_moves(u64 address, u64 length, u64 new_length, int flags, u64 target);

template <class Call>
long watch_mremap(u64 address, u64 length, u64 new_length, int flags, u64 target, Call call) {
  PendingChange source(address, length);
  PendingChange replaced(target, (flags & MREMAP_FIXED) != 0 ? new_length : 0);
  const Remap prepared = grows_or_moves(address, length, new_length, flags, target)
                             ? source.prepare_to_remap(new_length, (flags & MREMAP_MAYMOVE) != 0)
                             : Remap::kGoAhead;
  if (prepared == Remap::kNoMemory) return fail_with(ENOMEM);
  const long result = prepared == Remap::kGrownInPlace ? address : call();
  if (result == -1) return result;
  replaced.report(MemoryChange::kUnmapped);
  source.remapped(result, new_length, (flags & MREMAP_DONTUNMAP) != 0);
  return result;
}

template <class Call>
long watch_mprotect(u64 address, u64 length, int protection, Call call) {
  PendingChange change(address, length);
  const long result = call();
  if (result == 0 || errno != EINVAL) {
    change.report(result == 0 ? MemoryChange::kProtected : MemoryChange::kPartlyProtected,
                  protection);
  }
  return result;
}

// The change that a piece of advice makes, if the device or sharing is concerned.
MemoryChange change_by_advice(int advice);

template <class Call>
long watch_madvise(u64 address, u64 length, int advice, Call call) {
  if (advice == MADV_FREE) {
    // The kernel takes this only for anonymous memory, and is free to do nothing about it.
    const int saved = errno;
    const long result = call();
    if (result == 0 || errno != EINVAL || !is_disguised(address, length)) return result;
    errno = saved;
    return 0;
  }
  const MemoryChange kind = change_by_advice(advice);
  if (kind == MemoryChange::kNone) return call();
  if (kind == MemoryChange::kAdvised) note_early_advice(address, length);
  PendingChange change(address, length);
  const long result = call();
  if (result != 0 && advice == MADV_REMOVE && errno == EACCES && is_disguised(address, length))
    errno = EINVAL;  // That is the answer for anonymous memory.
  // Around a hole, the advice still applies to what is mapped.
  if (result == 0 || errno == ENOMEM) change.report(kind, advice);
  return result;
}

template <class Call>
long watch_shmdt(u64 address, Call call) {
  return watch_munmap(address, mapping_length(address), call);
}

template <class Call>
long watch_mlockall(int flags, Call call) {
  const MemoryHooks* hooks = memory_hooks.load(std::memory_order_acquire);
  return hooks != nullptr && (flags & MCL_CURRENT) != 0 && hooks->lock_all(flags) ? 0 : call();
}

}  // namespace uhca::shim
