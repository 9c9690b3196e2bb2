#include "model/memory/program/shared_pages.h"

#include <linux/futex.h>
#include <sys/resource.h>

#include <climits>

#include "base/sparse_memory.h"
#include "model/memory/program/process.h"
#include "model/shared/raw_memory.h"

namespace uhca::model {
namespace {

constexpr int kSharedProtection = PROT_READ | PROT_WRITE;

// Probes without /proc. Anonymous memory takes this advice, a file gives EINVAL, and a hole ENOMEM.
bool may_be_shared(Range range) {
  if (!raw_madvise(range.pointer(), range.size(), MADV_WIPEONFORK)) return errno == EINVAL;
  if (!any_page_has(range, kWipeOnFork))
    raw_madvise(range.pointer(), range.size(), MADV_KEEPONFORK);
  return false;
}

bool is_limited(__rlimit_resource resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
}

}  // namespace

// Sharing may use a quarter of vm.max_map_count, and each run adds two mappings by splitting one.
SharedPages::SharedPages(Arena& arena, u32 window)
    : arena_(arena), window_(window), most_runs_(most_mappings() / 8) {
  // A process maps the arena a chunk at a time, so it starts at the first chunk that is all free.
  const u64 retired = align_up(arena.fabric().retired_bytes[window].load(), kChunkBytes);
  space_.release(window_start(window) + kSharedPages.start + retired,
                 kSharedPages.end - kSharedPages.start - retired);
}

SharedPages::Runs SharedPages::runs_in(Range range) const {
  Runs parts;
  auto entry = runs_.upper_bound(range.start);
  if (entry != runs_.begin()) --entry;
  for (; entry != runs_.end() && entry->first < range.end; ++entry) {
    if (entry->second.range.overlaps(range)) parts.push_back(entry->second.part(range));
  }
  return parts;
}

bool SharedPages::any_in(Range range) const {
  const auto next = runs_.lower_bound(range.end);
  return next != runs_.begin() && std::prev(next)->second.range.end > range.start;
}

SharedPages::Runs SharedPages::take(Range range) {
  Runs parts = runs_in(range);
  for (const Run& part : parts) {
    const Run whole = runs_.extract(std::prev(runs_.upper_bound(part.range.start))).mapped();
    for (const Range rest :
         {Range{whole.range.start, part.range.start}, {part.range.end, whole.range.end}}) {
      if (!rest.empty()) runs_[rest.start] = whole.part(rest);
    }
  }
  return parts;
}

Move SharedPages::move_of(const Run& run) const {
  return {run.range,
          run.place,
          arena_.file(),
          arena_.at(run.place),
          run.protection,
          is_locked(run.range),
          page_notes().at(run.range.start)};
}

void SharedPages::recycle(const Run& run) {
  if (arena_.discard(run.place, run.range.size())) space_.release(raw(run.place), run.range.size());
}

const char* SharedPages::share(Range range, const MappedAreas& areas) {
  if (forks_under_way() != 0 || !is_alone()) return "the process has threads";
  // Pages are written far into the arena's file, which a limit would answer with SIGXFSZ.
  if (is_limited(RLIMIT_FSIZE)) return "`ulimit -f` is set";
  // Shared pages do not count as data, so there might be no room for them when they return.
  if (is_limited(RLIMIT_DATA)) return "`ulimit -d` is set";
  const char* obstacle = nullptr;
  for (const MappedArea& area : areas) {
    const Range part = area.range & range;
    if (part.empty()) continue;
    if (area.special || in_use_by_this_thread(part)) {
      obstacle = "it is a stack";
    } else if (!area.is_anonymous()) {
      obstacle = "it is a file or a shared mapping";
    } else if (area.protection != kSharedProtection) {
      obstacle = "it is read-only or executable";
    } else if (any_page_has(part, kWipeOnFork | kUnknownAdvice)) {
      obstacle = "it has had advice from madvise that sharing would lose";
    } else if (const char* why = share_area(part)) {
      obstacle = why;
    }
  }
  return obstacle;
}

bool SharedPages::prepare_chunk(ArenaAddress place) {
  const u64 chunk = align_down(raw(place), kChunkBytes);
  if (arena_.at(place) == nullptr) return false;
  u8*& spare = spares_[chunk];
  if (spare == nullptr)
    spare = map_sparse(kChunkBytes, PROT_NONE, MAP_PRIVATE, arena_.file(), chunk);
  return spare != nullptr;
}

const char* SharedPages::share_area(Range range) {
  if (runs_.size() + remnant_count_ >= most_runs_) {
    return "a quarter of vm.max_map_count is in use for sharing";
  }
  const auto place = space_.allocate(range.size());
  if (!place) return "the process has shared all that it may";
  note_pages(range, 0, kRemnant);
  const Run whole{range, ArenaAddress{*place}, kSharedProtection};
  u64 run_start = range.start;
  for (Run rest = whole; !rest.range.empty();) {
    const u64 in_chunk = raw(rest.place) % kChunkBytes;
    const u64 start = rest.range.start;
    const Run piece = rest.part({start, start + std::min(kMostMovedBytes, kChunkBytes - in_chunk)});
    const bool prepared = prepare_chunk(piece.place);
    if (!prepared || !move_in(move_of(piece))) {
      recycle(rest);
      return prepared ? "its pages could not be moved" : "the process is short of address space";
    }
    if (in_chunk == 0) run_start = start;
    runs_[run_start] = whole.part({run_start, piece.range.end});
    rest = rest.part({piece.range.end, range.end});
  }
  return nullptr;
}

SharedPages::Survey SharedPages::survey(const Runs& runs,
                                        const std::optional<MappedAreas>& areas) const {
  Survey found;
  for (const Run& run : runs) {
    u64 next = run.range.start;
    const auto present = [&](const Run& part) {
      if (next != part.range.start) found.vanished.push_back({next, part.range.start});
      found.present.push_back(part);
      next = part.range.end;
    };
    if (areas) {
      const auto before = [&](const MappedArea& area) { return area.range.end <= run.range.start; };
      for (auto area = std::ranges::partition_point(*areas, before);
           area != areas->end() && area->range.start < run.range.end; ++area) {
        Run part = run.part(area->range);
        part.protection = area->protection;
        if (area->inode == arena_.inode() && area->shared &&
            area->offset + (part.range.start - area->range.start) == raw(part.place)) {
          present(part);
        }
      }
    } else if (may_be_shared(run.range)) {
      present(run);
    }
    if (next != run.range.end) found.vanished.push_back({next, run.range.end});
  }
  return found;
}

bool SharedPages::make_anonymous(const Run& run) {
  // This thread may have begun to use the pages as its stack since they were shared.
  if (in_use_by_this_thread(run.range) || !move_out(move_of(run))) return false;
  take(run.range);
  recycle(run);
  note_pages(run.range, kOnceShared);
  return true;
}

bool SharedPages::make_remnant(const Run& run) {
  const Move move = move_of(run);
  const u64 in_chunk = raw(run.place) % kChunkBytes;
  if (!model::make_remnant(move, spares_.at(raw(run.place) - in_chunk) + in_chunk)) return false;
  take(run.range);
  unsettled_.push_back(move);
  ++remnant_count_;
  remnants_end_ = std::max(remnants_end_, raw(run.place) + run.range.size());
  note_pages(run.range, kOnceShared | kRemnant);
  return true;
}

void SharedPages::settle_remnants() {
  if (unsettled_.empty()) return;
  // A thread that began to wait while the page was shared would miss every later wake-up. It is
  // woken through the alias, finds its word unchanged, and waits again.
  const OwnVector<u64> waits = shared_futex_waits();
  for (const Move& whole : unsettled_) {
    for (const u64 address : waits) {
      if (!whole.pages.contains(address)) continue;
      syscall(SYS_futex, whole.alias + (address - whole.pages.start), FUTEX_WAKE, INT_MAX, 0, 0, 0);
    }
    for_each_piece(whole.pages, kMostMovedBytes, [&](Range pages) {
      Move piece = whole;
      piece.pages = pages;
      piece.place = whole.place + (pages.start - whole.pages.start);
      piece.alias += pages.start - whole.pages.start;
      if (detach_remnant(piece)) arena_.discard(piece.place, pages.size());
    });
  }
  unsettled_.clear();
}

void SharedPages::zero(Range range) {
  for (const Run& run : runs_in(range)) arena_.discard(run.place, run.range.size());
}

void SharedPages::forget(Range range, bool destroyed) {
  for (const Run& run : take(range)) {
    if (destroyed) recycle(run);
  }
}

void SharedPages::retire_remnants() const {
  if (remnants_end_ == 0) return;
  arena_.fabric().retired_bytes[window_].store(remnants_end_ - window_start(window_) -
                                               kSharedPages.start);
}

}  // namespace uhca::model
