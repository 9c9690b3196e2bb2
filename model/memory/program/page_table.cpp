#include "model/memory/program/page_table.h"

namespace uhca::model {

void PageTable::write(u64 first, u64 count, PageEntry entry) const {
  for (u64 i = 0; i < count; ++i, ++entry.page) {
    entry.following = std::min(count - 1 - i, PageEntry::kMostFollowing);
    entries_[first + i].store(entry, std::memory_order_release);
  }
}

WorkerSet PageTable::replace(u64 first, u64 count, PageEntry entry) const {
  const bool was_held = entries_[first].load(std::memory_order_relaxed).held;
  // A run that began earlier now ends before these pages.
  u64 start = first;
  for (; start != 0; --start) {
    PageEntry earlier = entries_[start - 1].load(std::memory_order_relaxed);
    if (start + earlier.following <= first) break;
    earlier.following = first - start;
    entries_[start - 1].store(earlier, std::memory_order_release);
  }
  write(first, count, entry);
  // No worker has cached a held page, and one that caches it from now on must stay among its users.
  if (was_held) return 0;

  // A worker joins a page's users before it reads the entry, so we see it or it sees our entry.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  WorkerSet workers = 0;
  for (Users& users : std::span(users_ + start, users_ + first + count)) workers |= users.take();
  return workers;
}

}  // namespace uhca::model
