// How a process writes its own entries in the model's IOMMU.
#pragma once

#include "model/shared/arena.h"

namespace uhca::model {

// The entries of one mapping.
class PageTable {
 public:
  PageTable(Arena& arena, Iova base)
      : entries_(arena.page_entry(base)), users_(arena.page_users(base)) {}

  // Writes `count` entries from `first` as one run of consecutive pages, which starts with `entry`.
  void write(u64 first, u64 count, PageEntry entry) const;

  // Replaces each run among those pages with `change(its first entry, its first page, its length)`.
  // Returns the workers that may have cached what was there, which the caller must quiesce.
  template <class Change>
  WorkerSet update(u64 first, u64 count, Change change) const {
    WorkerSet workers = 0;
    for (const u64 end = first + count; first != end;) {
      const PageEntry old = entries_[first].load(std::memory_order_relaxed);
      const u64 length = std::min<u64>(old.following + 1, end - first);
      const PageEntry wanted = change(old, first, length);
      if (std::bit_cast<u64>(wanted) != std::bit_cast<u64>(old))
        workers |= replace(first, length, wanted);
      first += length;
    }
    return workers;
  }

 private:
  WorkerSet replace(u64 first, u64 count, PageEntry entry) const;

  std::atomic<PageEntry>* entries_;
  Users* users_;
};

}  // namespace uhca::model
