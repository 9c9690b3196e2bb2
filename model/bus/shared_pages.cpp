#include "model/bus/shared_pages.h"

#include "model/bus/page_mover.h"
#include "model/state/raw_memory.h"

namespace uhca::model {
namespace {

// What this thread stores to as it moves pages: its frames, errno and its control block.
bool in_use_by_this_thread(Range range) {
  constexpr u64 kStackReach = 64 * 1024;
  const auto frame = reinterpret_cast<u64>(__builtin_frame_address(0));
  return !(range & Range{frame - kStackReach, frame + kPageSize}).empty() ||
         !(range & Range::pages_of(&errno, sizeof errno)).empty() ||
         !(range & Range::pages_of(__builtin_thread_pointer(), kPageSize)).empty();
}

// glibc's realloc resizes a block that has its own mapping by mremap, unseen by the shim. It falls
// back to copying if the block is not one mapping, so the page with such a header stays private.
__attribute__((no_sanitize("address", "thread"))) bool starts_mapped_block(const u8* page) {
  constexpr u64 kIsMapped = 2;
  const auto* header = reinterpret_cast<const volatile u64*>(page);
  return header[0] == 0 && header[1] > kPageSize && header[1] % kPageSize == kIsMapped;
}

ArenaAddress place_of(const SharedPages::Run& run, u64 address) {
  return run.place + (address - run.range.start);
}

}  // namespace

// A run splits the mapping that it lies in, and so costs two. It may have a quarter of them all.
SharedPages::SharedPages(const Arena& arena, u64 arena_inode, ArenaAddress space, u64 space_bytes)
    : arena_(arena), arena_inode_(arena_inode), most_runs_(most_mappings() / 8) {
  space_.release(raw(space), space_bytes);
}

std::vector<SharedPages::Run> SharedPages::cut(const Runs& runs, Range range) {
  std::vector<Run> parts;
  auto entry = runs.upper_bound(range.start);
  if (entry != runs.begin()) --entry;
  for (; entry != runs.end() && entry->first < range.end; ++entry) {
    const Range part = entry->second.range & range;
    if (!part.empty()) parts.push_back({part, place_of(entry->second, part.start)});
  }
  return parts;
}

std::vector<SharedPages::Run> SharedPages::take(Runs& runs, Range range) {
  std::vector<Run> parts = cut(runs, range);
  for (const Run& part : parts) {
    const Run whole = runs.extract(std::prev(runs.upper_bound(part.range.start))).mapped();
    for (const Range rest : complement(whole.range, {part.range})) {
      runs[rest.start] = {rest, place_of(whole, rest.start)};
    }
  }
  return parts;
}

std::vector<MappedArea> SharedPages::still_mapped(const Run& run, bool shared) const {
  std::vector<MappedArea> areas = mapped_areas(run.range);
  std::erase_if(areas, [&](const MappedArea& area) {
    return area.inode != arena_inode_ || area.shared != shared ||
           area.offset != raw(place_of(run, area.range.start));
  });
  return areas;
}

void SharedPages::recycle(ArenaAddress place, u64 size) {
  arena_.discard(place, size);
  space_.release(raw(place), size);
}

const char* SharedPages::share(Range range) {
  if (shared_.size() + private_mappings_.size() >= most_runs_) {
    return "a quarter of vm.max_map_count is in use for sharing";
  }
  if (!can_hold_writers()) return "the process has threads, and may not use userfaultfd";
  const std::vector<MappedArea> areas = mapped_areas(range);
  const char* obstacle = areas.empty() ? "/proc is not mounted" : nullptr;
  for (const MappedArea& area : areas) {
    if (const char* why = share_area(area)) obstacle = why;
  }
  return obstacle;
}

const char* SharedPages::share_area(const MappedArea& area) {
  if (area.inode != 0 || area.shared) return "it is a file or a shared mapping";
  if (area.protection != (PROT_READ | PROT_WRITE)) return "it is read-only or executable";
  if (area.special || in_use_by_this_thread(area.range)) return "it is a stack";
  Range range = area.range;
  const bool has_header = starts_mapped_block(range.pointer());
  if (has_header) range.start += kPageSize;
  const char* header_note = has_header ? "its first page holds malloc's header" : nullptr;
  if (range.empty()) return header_note;

  const auto place = space_.allocate(range.size());
  if (!place) return "the process has shared all that it may";
  const u64 moved = move_in(arena_, range, ArenaAddress{*place});
  if (moved != 0) {
    take(private_mappings_, range);
    shared_[range.start] = {{range.start, range.start + moved}, ArenaAddress{*place}};
  }
  if (moved == range.size()) return header_note;
  recycle(ArenaAddress{*place + moved}, range.size() - moved);
  return "its pages could not be moved";
}

void SharedPages::unshare(Range range, bool writers_idle) {
  for (const Run& run : take(shared_, range)) {
    std::vector<Range> kept;
    for (const MappedArea& area : still_mapped(run, true)) {
      const ArenaAddress place = place_of(run, area.range.start);
      // Sharing was safe, but since then this thread's stack may have come to lie here.
      if (in_use_by_this_thread(area.range)) {
        map_privately(arena_, area.range, place, area.protection);
      } else if (move_out(arena_, area.range, place, area.protection, writers_idle) ==
                 MovedOut::kAnonymous) {
        continue;
      }
      arena_.discard(place, area.range.size());
      take(private_mappings_, area.range);
      private_mappings_[area.range.start] = {area.range, place};
      kept.push_back(area.range);
    }
    for (const Range part : complement(run.range, kept))
      recycle(place_of(run, part.start), part.size());
  }
}

std::vector<Range> SharedPages::vanished_in(Range range) const {
  std::vector<Range> vanished;
  for (const Run& run : runs_in(range)) {
    std::vector<Range> present;
    for (const MappedArea& area : still_mapped(run, true)) present.push_back(area.range);
    for (const Range part : complement(run.range, present)) vanished.push_back(part);
  }
  return vanished;
}

void SharedPages::drop(Range range) {
  take(private_mappings_, range);
  for (const Run& run : take(shared_, range)) recycle(run.place, run.range.size());
}

bool SharedPages::zero(Range range) {
  const std::vector<Run> runs = runs_in(range);
  for (const Run& run : runs) {
    for (const MappedArea& area : still_mapped(run, true)) {
      arena_.discard(ArenaAddress{area.offset}, area.range.size());
    }
  }
  return !runs.empty() || !cut(private_mappings_, range).empty();
}

void SharedPages::make_anonymous(Range range) {
  for (const Run& run : take(private_mappings_, range)) {
    for (const MappedArea& area : still_mapped(run, false)) {
      replace_with_copy(area.range, area.protection);
    }
  }
}

std::vector<SharedPages::Snapshot> SharedPages::list_snapshots() const {
  std::vector<Snapshot> snapshots;
  for (const MappedArea& area :
       mapped_areas({shared_.begin()->first, shared_.rbegin()->second.range.end})) {
    if (area.inode != arena_inode_ || !area.shared) continue;
    for (const Run& run : runs_in(area.range)) {
      if (raw(run.place) != area.offset + (run.range.start - area.range.start)) continue;
      snapshots.push_back({run, area.protection, nullptr});
    }
  }
  return snapshots;
}

void SharedPages::take_snapshots() {
  if (shared_.empty()) return;
  {
    const std::vector<Snapshot> list = list_snapshots();
    auto* storage = reinterpret_cast<Snapshot*>(map_anonymous(std::span(list).size_bytes()));
    if (storage != nullptr) snapshots_ = {storage, std::ranges::copy(list, storage).out};
  }
  // Only now has the heap, which may be among the pages, stopped changing.
  for (Snapshot& snapshot : snapshots_) {
    snapshot.copy = copy_of(arena_, snapshot.run.place, snapshot.run.range.size());
  }
}

void SharedPages::drop_snapshots() {
  if (snapshots_.empty()) return;
  for (const Snapshot& snapshot : snapshots_) {
    if (snapshot.copy != nullptr) raw_munmap(snapshot.copy, snapshot.run.range.size());
  }
  raw_munmap(snapshots_.data(), snapshots_.size_bytes());
  snapshots_ = {};
}

void SharedPages::install_snapshots() {
  for (auto& [run, protection, copy] : snapshots_) {
    if (!install(std::exchange(copy, nullptr), run.range, protection)) {
      map_privately(arena_, run.range, run.place, protection);
    }
  }
}

void SharedPages::forget_all() {
  drop_snapshots();
  shared_.clear();
}

}  // namespace uhca::model
