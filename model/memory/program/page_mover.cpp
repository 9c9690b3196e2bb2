#include "model/memory/program/page_mover.h"

#include <array>
#include <cerrno>

#include "base/sparse_memory.h"
#include "model/memory/program/process.h"
#include "model/memory/program/process_maps.h"
#include "model/shared/raw_memory.h"

namespace uhca::model {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

// These two read whole pages, of which a sanitizer would forbid parts.
__attribute__((no_sanitize("address", "thread"))) bool is_zero_page(const u8* page) {
  const auto* words = reinterpret_cast<const volatile u64*>(page);
  for (u64 i = 0; i < kPageSize / 8; ++i) {
    if (words[i] != 0) return false;
  }
  return true;
}

__attribute__((no_sanitize("address", "thread"))) void copy_pages(u8* to, const u8* from,
                                                                  u64 size) {
  for (u64 i = 0; i < size / 8; ++i) {
    reinterpret_cast<volatile u64*>(to)[i] = reinterpret_cast<const volatile u64*>(from)[i];
  }
}

// This records which pages of a move hold anything. The move never touches the others.
class Contents {
 public:
  static Contents of_private(Range range) {
    Contents contents(range);
    if (!find_touched_pages(range, contents.used())) contents.look_at(range.pointer());
    return contents;
  }

  static Contents of_place(const Move& move) {
    Contents contents(move.pages);
    for (u64 page = 0; page < contents.pages_;) {
      const long data =
          syscall(SYS_lseek, move.file, raw(move.place) + page * kPageSize, SEEK_DATA);
      if (data < 0 && errno != ENXIO) contents.look_at(move.alias);
      if (data < 0) break;
      page = (data - raw(move.place)) / kPageSize;
      if (page < contents.pages_) contents.used_[page++] = true;
    }
    return contents;
  }

  bool full() const { return std::count(used_.begin(), used_.end(), true) == std::ssize(used()); }

  // Calls `action(offset, size)` for each run of such pages, for as long as that returns true.
  template <class Action>
  bool for_each(Action action) const {
    const auto pages = used();
    for (auto first = std::ranges::find(pages, true); first != pages.end();) {
      const auto last = std::find(first, pages.end(), false);
      if (!action((first - pages.begin()) * kPageSize, (last - first) * kPageSize)) return false;
      first = std::find(last, pages.end(), true);
    }
    return true;
  }

 private:
  explicit Contents(Range range) : pages_(range.pages()) {}

  std::span<bool> used() { return std::span(used_).first(pages_); }
  std::span<const bool> used() const { return std::span(used_).first(pages_); }

  void look_at(const u8* memory) {
    for (u64 page = 0; page < pages_; ++page)
      used_[page] = !is_zero_page(memory + page * kPageSize);
  }

  u64 pages_;
  std::array<bool, kMostMovedBytes / kPageSize> used_{};
};

bool transfer_file(long call, const Move& move, u64 offset, u64 size) {
  for (const u64 end = offset + size; offset != end;) {
    const long done =
        syscall(call, move.file, move.pages.start + offset, end - offset, raw(move.place) + offset);
    if (done <= 0) return false;
    offset += done;
  }
  return true;
}

void advise(void* memory, u64 size, u32 notes) {
  if ((notes & kDontFork) != 0) raw_madvise(memory, size, MADV_DONTFORK);
  if ((notes & kWipeOnFork) != 0) raw_madvise(memory, size, MADV_WIPEONFORK);
  if ((notes & kDontDump) != 0) raw_madvise(memory, size, MADV_DONTDUMP);
}

// Locked memory with untouched pages can only have been locked with MLOCK_ONFAULT.
void lock(Range range, bool full) {
  syscall(SYS_mlock2, range.start, range.size(), full ? 0 : MLOCK_ONFAULT);
}

void restore_attributes(const Move& move, bool full) {
  if (move.locked) lock(move.pages, full);
  if (move.protection != kReadWrite)
    raw_mprotect(move.pages.pointer(), move.pages.size(), move.protection);
}

// The mapping starts with no access, because mlockall(MCL_FUTURE) would otherwise fill it.
bool map_over(const Move& move, int flags, int fd, u64 offset) {
  const Range pages = move.pages;
  if (raw_mmap(pages.pointer(), pages.size(), PROT_NONE, flags | MAP_FIXED, fd, offset) == nullptr)
    return false;
  syscall(SYS_munlock, pages.start, pages.size());
  advise(pages.pointer(), pages.size(), move.notes);
  return raw_mprotect(pages.pointer(), pages.size(), kReadWrite);
}

// The kernel joins a new mapping to its neighbours only if they agree on MAP_NORESERVE, and does
// not say whether they have that flag. So this tries with it, and then without.
bool map_anonymous_over(const Move& move) {
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS;
  if (!map_over(move, kFlags | MAP_NORESERVE, -1, 0)) return false;
  const auto areas = mapped_areas(move.pages);
  return (areas && !areas->empty() && areas->front().cut) || map_over(move, kFlags, -1, 0);
}

}  // namespace

bool in_use_by_this_thread(Range range) {
  constexpr u64 kStackReach = 64 * 1024;
  const auto frame = reinterpret_cast<u64>(__builtin_frame_address(0));
  return range.overlaps({frame - kStackReach, frame + kStackReach}) ||
         range.overlaps(Range::pages_of(&errno, sizeof errno)) ||
         range.overlaps(Range::pages_of(__builtin_thread_pointer(), kPageSize));
}

bool move_in(Move move) {
  const Contents contents = Contents::of_private(move.pages);
  const auto write = [&](u64 offset, u64 size) {
    return transfer_file(SYS_pwrite64, move, offset, size);
  };
  if (!contents.for_each(write) || !map_over(move, MAP_SHARED, move.file, raw(move.place)))
    return false;
  if (move.locked) lock(move.pages, contents.full());
  return true;
}

bool move_out(Move move) {
  const Contents contents = Contents::of_place(move);
  if (!map_anonymous_over(move)) {
    // With a length of zero, mremap makes a second mapping of the same place.
    syscall(SYS_mremap, move.alias, 0, move.pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
            move.pages.start);
    advise(move.pages.pointer(), move.pages.size(), move.notes);
    restore_attributes(move, contents.full());
    return false;
  }
  contents.for_each([&](u64 offset, u64 size) {
    if (!transfer_file(SYS_pread64, move, offset, size))
      copy_pages(move.pages.pointer() + offset, move.alias + offset, size);
    return true;
  });
  restore_attributes(move, contents.full());
  return true;
}

bool make_remnant(const Move& move, u8* spare) {
  const u64 size = move.pages.size();
  syscall(SYS_munlock, spare, size);
  advise(spare, size, move.notes);
  return raw_mprotect(spare, size, move.protection) &&
         move_mapping(spare, move.pages.pointer(), size);
}

bool detach_remnant(const Move& move) {
  const Contents contents = Contents::of_place(move);
  const bool copied =
      (move.protection & PROT_WRITE) != 0 && contents.for_each([&](u64 offset, u64 size) {
        u8* first = move.pages.pointer() + offset;
        if (raw_madvise(first, size, MADV_POPULATE_WRITE)) return true;
        if (errno != EINVAL) return false;
        // Before Linux 5.14, only a store makes the kernel copy the page. This one changes nothing.
        for (u8* page = first; page != first + size; page += kPageSize) {
          __atomic_fetch_or(static_cast<volatile u8*>(page), 0, __ATOMIC_RELAXED);
        }
        return true;
      });
  if (move.locked) lock(move.pages, contents.full());
  return copied;
}

bool extend(Range range, u64 new_length, int protection, u32 notes) {
  const Range added{range.end, range.start + new_length};
  if (raw_mmap(added.pointer(), added.size(), protection,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == nullptr) {
    return false;
  }
  advise(added.pointer(), added.size(), notes);
  if (is_locked(range)) lock(added, true);
  return true;
}

bool rejoin(Range range, u64 new_length, int protection, u32 notes) {
  u8* copy = map_sparse(std::max(new_length, range.size()));
  if (copy == nullptr) return false;
  if (new_length > range.size()) raw_munmap(copy + range.size(), new_length - range.size());
  if ((protection & PROT_READ) == 0) raw_mprotect(range.pointer(), range.size(), PROT_READ);
  bool full = true;
  for_each_piece(range, kMostMovedBytes, [&](Range piece) {
    const Contents contents = Contents::of_private(piece);
    full &= contents.full();
    contents.for_each([&](u64 offset, u64 size) {
      copy_pages(copy + (piece.start - range.start) + offset, piece.pointer() + offset, size);
      return true;
    });
  });
  const bool locked = is_locked(range);
  advise(copy, range.size(), notes);
  if (!raw_mprotect(copy, range.size(), protection) ||
      !move_mapping(copy, range.pointer(), range.size())) {
    raw_munmap(copy, range.size());
    raw_mprotect(range.pointer(), range.size(), protection);
    return false;
  }
  if (locked) lock(range, full);
  return true;
}

}  // namespace uhca::model
