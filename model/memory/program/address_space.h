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

  // Whichever thread has the ProcessLock copies staged messages home as the worker `lander`.
  AddressSpace(Arena& arena, u32 window, Worker& lander);

  // Copies home every message that the adapter has staged for the window's process, except for
  // the bytes that belong in `lost`.
  using LandStaged = void (*)(Worker& lander, AdapterState& adapter, u32 window, Range lost);

  // `reachable` says that the daemon can copy the process's own memory.
  void add_adapter(AdapterState& adapter, bool reachable, LandStaged land_staged);

  Refusable<hw::DmaRange> allocate(size_t size);
  Refusable<Iova> map(const hw::DmaRequest& request);
  void release(Iova iova);  // This undoes either allocate() or map().
  Backings describe(Iova iova) const;

  // These serve hw::Bus::follow(). No page of such a range is shared meanwhile, so that none moves
  // under a copy, and atomics through any key take turns in the daemon.
  Refusable<Iova> follow(Bytes addresses);
  void unfollow(Bytes addresses);

  // The shim's MemoryHooks call these before and after the program changes the range's mapping.
  void changing(Range range);
  void changed(Range range, MemoryChange change, int argument, u64 before);

  // Returns false if memory is so short that some page would stay shared with the child.
  bool before_fork();
  // Pages normally stay unshared after a fork or a change, so that the next fork is quick. This
  // shares them again in a process whose memory nobody can reach by copying.
  void share_again_if_unreachable(Range range);

  bool shares(Range range) const { return shared_.any_in(range); }

 private:
  struct Mapping {
    Range pages;
    u64 number = 0;        // This many registrations came before it.
    ArenaAddress place{};  // Only memory that the bus allocated has one.
    bool owns_place = false;
    const char* why_copied = nullptr;
  };
  // The index sorts registrations by the logarithm of their size, and then by address. A search for
  // those that overlap a range then knows how far before the range each size can start.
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
  RangeMap coverage_;               // It counts each page's registrations.
  RangeMap followed_;               // It counts each page's regions that are paged on demand.
  OwnMap<Iova, Mapping> mappings_;  // The key is the first page's IOVA.
  OwnSet<IndexEntry> index_;
  OwnMap<u64, Iova> allocations_;  // The key is the allocation's address.
};

}  // namespace uhca::model
