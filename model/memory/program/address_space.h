// One process's window of IOVAs: the queues that it has allocated and the memory that it has
// registered. Every call needs the ProcessLock.
#pragma once

#include "base/memory_hooks.h"
#include "hw/bus.h"
#include "model/memory/program/shared_pages.h"
#include "model/shared/worker.h"

namespace uhca::model {

// An Error whose text needs no malloc.
struct BusRefusal {
  int code;
  const char* cause;
};
template <class T = void>
using Refusable = std::expected<T, BusRefusal>;

class AddressSpace {
 public:
  struct Backings {
    u64 pages = 0;
    u64 shared_pages = 0;
    const char* why_copied = nullptr;
  };

  static inline constinit std::atomic<u64> registrations = 0;

  // `lander` is a worker for whichever thread has the lock.
  AddressSpace(Arena& arena, u32 window, Worker& lander);

  // Copies home every message that the adapter has staged for the window's process, except for
  // the bytes that belong in `lost`.
  using LandStaged = void (*)(Worker& lander, AdapterState& adapter, u32 window, Range lost);

  // `reachable` says that the daemon can copy the process's own memory.
  void add_adapter(AdapterState& adapter, bool reachable, LandStaged land_staged);

  Refusable<hw::DmaRange> allocate(size_t size);
  Refusable<Iova> map(const hw::DmaRequest& request);
  void release(Iova iova);  // of either kind
  Backings describe(Iova iova) const;

  // These two are MemoryHooks'.
  void changing(Range range);
  void changed(Range range, MemoryChange change, int argument, u64 before);

  // False if memory is too short to keep some page from being shared with the child.
  bool before_fork();
  // Pages that were given up stay unshared, so that the next fork is quick. The exception is a
  // process whose memory nobody can reach by copying.
  void share_again_if_unreachable(Range range);

  bool shares(Range range) const { return shared_.any_in(range); }

 private:
  struct Mapping {
    Range pages;
    u64 number = 0;        // what `registrations` was before it
    ArenaAddress place{};  // if the memory is the bus's own
    bool owns_place = false;
    const char* why_copied = nullptr;
  };
  // Registered memory, by the logarithm of its size and then by address. That bounds how far before
  // a range the mappings of each size can start that overlap it.
  using IndexEntry = std::tuple<int, u64, Iova>;

  Refusable<Iova> reserve(u64 size, u64 alignment, u64 phase);
  std::optional<ArenaAddress> own_memory(Range pages) const;
  Refusable<> take_hold(const hw::DmaRequest& request, Mapping& mapping);
  void publish(Iova base, const Mapping& mapping, bool writable);
  u64 shared_pages_in(Range range) const;

  template <class Change>
  WorkerSet update_entries(Range range, u64 before, Change change);
  void hold(Range range);
  void resume(Range range);
  void lose(Range range, bool destroyed, u64 before);
  void settle(WorkerSet workers, Range lost = {});
  void land(Range lost = {});
  SharedPages::Runs inherited_runs() const;
  void unshare(const SharedPages::Runs& runs, bool needed);

  Arena& arena_;
  u32 window_;
  Worker& lander_;
  bool reachable_ = false;
  OwnMap<AdapterState*, LandStaged> adapters_;
  BasicRangeAllocator<OwnHeap> iovas_;
  BasicRangeAllocator<OwnHeap> queue_space_;
  SharedPages shared_;
  RangeMap coverage_;               // how many registrations each page has
  OwnMap<Iova, Mapping> mappings_;  // by the IOVA of the first page
  OwnSet<IndexEntry> index_;
  OwnMap<u64, Iova> allocations_;  // by address
};

}  // namespace uhca::model
