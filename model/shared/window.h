// A window is one process's part of the arena, and names its range of IOVAs too.
#pragma once

#include <algorithm>

#include "model/shared/users.h"

namespace uhca::model {

enum class ArenaAddress : u64 {};  // This is an offset in the file, and zero is null.

inline constexpr u32 kLogWindowBytes = 38;
inline constexpr u64 kWindowBytes = u64{1} << kLogWindowBytes;
inline constexpr u32 kMaxWindows = 1024;
inline constexpr u32 kLogChunkBytes = 30;
inline constexpr u64 kChunkBytes = u64{1} << kLogChunkBytes;

constexpr u64 window_start(u32 window) { return u64{window} << kLogWindowBytes; }
constexpr u64 window_of(Iova iova) { return raw(iova) >> kLogWindowBytes; }
constexpr ArenaAddress operator+(ArenaAddress base, u64 offset) {
  return ArenaAddress{raw(base) + offset};
}

enum class Backing : u8 {
  kUnmapped,
  kShared,     // `page` counts from the start of the window.
  kCopied,     // `page` is virtual, in the window's process.
  kProtected,  // The same, but after mprotect the process itself would fault on it.
  kGone,       // The process gave the page up while it was registered.
};

// An entry of the model's IOMMU.
struct PageEntry {
  static constexpr u64 kMostFollowing = (1 << 23) - 1;

  Backing backing : 3;
  bool writable : 1;
  bool held : 1;       // The process is changing its mapping of the page, and DMA has to wait.
  u64 following : 23;  // This many further pages continue this one.
  u64 page : 36;       // On arm64, the addresses of a program have 48 bits.
};
static_assert(sizeof(PageEntry) == 8);

// Offsets in a window.
struct WindowPart {
  u64 start;
  u64 end;
};

// Every process that reaches a window maps its first chunk, so that holds all that most need: the
// page table, each page's users, and the first stages and queues.
inline constexpr u64 kWindowPages = kWindowBytes / kPageSize;
inline constexpr WindowPart kPageTable{0, kWindowPages * sizeof(PageEntry)};
inline constexpr WindowPart kPageUsers{kPageTable.end,
                                       kPageTable.end + kWindowPages * sizeof(Users)};
inline constexpr WindowPart kFirstStages{kPageUsers.end, (kPageUsers.end + kChunkBytes) / 2};
inline constexpr WindowPart kQueues{kFirstStages.end, 32 * kChunkBytes};
inline constexpr WindowPart kFurtherStages{kQueues.end, 40 * kChunkBytes};
inline constexpr WindowPart kSharedPages{kFurtherStages.end, kWindowBytes};

// Calls `visit(start, size)` for the part's share of each chunk, as offsets in the arena. Each
// share lacks its last page, so that nothing allocated from them lies across two chunks.
template <class Visitor>
void for_each_chunk(u32 window, WindowPart part, Visitor visit) {
  for (u64 start = part.start; start < part.end;) {
    const u64 end = std::min(part.end, align_down(start, kChunkBytes) + kChunkBytes);
    visit(window_start(window) + start, end - start - kPageSize);
    start = end;
  }
}

}  // namespace uhca::model
