#include "model/bus/address_space.h"

#include <bit>

#include "model/state/quiesce.h"
#include "model/state/raw_memory.h"

namespace uhca::model {
namespace {

// A window holds its page table, then queues, then shared pages.
constexpr u64 kQueueSpaceEnd = 32 * kChunkBytes;
constexpr u64 kLargestQueueAlignment = u64{2} << 20;
constexpr u64 kAddressLimit = u64{1} << 47;

// Fails where pinning would.
Result<> check_access(Range range, bool writable) {
  if (raw_madvise(range.pointer(), range.size(),
                  writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ)) {
    return {};
  }
  // Before Linux 5.14 the advice itself is unknown, so the mappings decide.
  const bool unbacked = errno == EFAULT;
  u64 allowed = 0;
  for (const MappedArea& area : mapped_areas(range)) {
    if ((area.protection & (writable ? PROT_WRITE : PROT_READ)) != 0) allowed += area.range.size();
  }
  if (allowed == range.size() && !unbacked) return {};
  return fail(EFAULT, "the memory at {:#x}..{:#x} is not all mapped and {}", range.start, range.end,
              writable ? "writable" : "readable");
}

}  // namespace

AddressSpace::AddressSpace(Arena& arena, u64 arena_inode, u32 window)
    : arena_(arena),
      window_(window),
      shared_(arena, arena_inode, ArenaAddress{window_start(window) + kQueueSpaceEnd},
              kWindowBytes - kQueueSpaceEnd) {
  // Before an exec, the same process may have used the window.
  arena.discard(ArenaAddress{window_start(window)}, kWindowBytes);
  iovas_.release(window_start(window), kWindowBytes);
  // A page is left out at the end of each chunk, so that no queue lies across two.
  for (u64 chunk = 0; chunk < kQueueSpaceEnd; chunk += kChunkBytes) {
    const u64 start = std::max(chunk, kPageTableBytes);
    queue_space_.release(window_start(window) + start, chunk + kChunkBytes - kPageSize - start);
  }
}

Result<Iova> AddressSpace::reserve(u64 size, u64 alignment, u64 phase) {
  if (arena_.page_entry(Iova{window_start(window_)}) == nullptr) {
    return fail_errno("cannot map the page table");
  }
  const auto iova = iovas_.allocate(size, alignment, phase);
  if (!iova) return fail(ENOMEM, "a process can register at most {} GiB", kWindowBytes >> 30);
  return Iova{*iova};
}

Result<hw::DmaRange> AddressSpace::allocate(size_t size) {
  size = align_up(std::clamp<u64>(size, 1, kWindowBytes), kPageSize);
  const auto place = queue_space_.allocate(size);
  if (!place) return fail(ENOMEM, "no room for a queue of {} bytes", size);
  u8* host = arena_.at(ArenaAddress{*place});
  const Result<Iova> iova =
      host != nullptr ? reserve(size, std::min(std::bit_ceil(size), kLargestQueueAlignment), 0)
                      : fail_errno("cannot map a queue");
  if (!iova) {
    queue_space_.release(*place, size);
    return Failure(iova.error());
  }
  const Mapping& mapping = mappings_[*iova] = {
      .pages = Range::pages_of(host, size), .owns_place = true, .place = ArenaAddress{*place}};
  allocations_[mapping.pages.start] = *iova;
  publish(*iova, mapping);
  return hw::DmaRange{host, *iova, size};
}

std::optional<ArenaAddress> AddressSpace::own_memory(Range pages) const {
  const auto next = allocations_.upper_bound(pages.start);
  if (next == allocations_.begin()) return std::nullopt;
  const Mapping& allocation = mappings_.at(std::prev(next)->second);
  if (pages.end > allocation.pages.end) return std::nullopt;
  return allocation.place + (pages.start - allocation.pages.start);
}

Result<Iova> AddressSpace::map(const hw::DmaRequest& request) {
  const auto address = reinterpret_cast<u64>(request.address);
  if (request.length == 0 || address >= kAddressLimit || request.length > kAddressLimit - address) {
    return fail(EINVAL, "{} bytes at {:#x} are not a range of memory", request.length, address);
  }
  Mapping mapping{.pages = Range::pages_of(request.address, request.length),
                  .writable = request.writable};
  const u64 size = mapping.pages.size();
  const Iova base = TRY(reserve(size, std::max(request.alignment, kPageSize), mapping.pages.start));
  if (const auto place = own_memory(mapping.pages)) {
    mapping.place = *place;
  } else if (const Result<> held = take_hold(request, mapping); !held) {
    iovas_.release(raw(base), size);
    return Failure(held.error());
  }
  publish(base, mapping);
  mappings_[base] = std::move(mapping);
  return base + address % kPageSize;
}

// A page that another registration covers stays as it is, so that all agree on how to reach it.
// One that the request covers only in part holds the application's other data, and stays private.
Result<> AddressSpace::take_hold(const hw::DmaRequest& request, Mapping& mapping) {
  for (const Range gone : shared_.vanished_in(mapping.pages)) unmapping(gone);

  const auto address = reinterpret_cast<u64>(request.address);
  const Range whole{align_up(address, kPageSize), align_down(address + request.length, kPageSize)};
  if (whole.size() != mapping.pages.size()) mapping.why_copied = "it covers part of a page";
  const std::vector<Range> fresh = coverage_.uncovered(mapping.pages);
  for (const Range part : fresh) {
    if ((part & whole).empty()) continue;
    if (const char* why = shared_.share(part & whole)) mapping.why_copied = why;
  }

  // What has just been shared is known to be writable, and is better left untouched.
  std::vector<Range> checked;
  for (const auto& run : shared_.runs_in(mapping.pages)) {
    if (!coverage_.touches(run.range)) checked.push_back(run.range);
  }
  for (const Range part : complement(mapping.pages, checked)) {
    if (Result<> allowed = check_access(part, request.writable); !allowed) {
      for (const Range undo : fresh) shared_.unshare(undo);
      return allowed;
    }
  }
  mapping.live = {mapping.pages};
  coverage_.add(mapping.pages, 1);
  return {};
}

void AddressSpace::write_entries(Iova first, u64 size, Backing backing, bool writable, u64 target) {
  std::atomic<PageEntry>* entries = arena_.page_entry(first);
  const u64 pages = size / kPageSize;
  for (u64 i = 0; i < pages; ++i) {
    entries[i].store(PageEntry{backing, writable, pages - 1 - i, target / kPageSize + i},
                     std::memory_order_release);
  }
}

void AddressSpace::publish(Iova base, const Mapping& mapping, Range treat_as_copied) {
  const auto write = [&](Range part, Backing backing, u64 target) {
    write_entries(base + (part.start - mapping.pages.start), part.size(), backing, mapping.writable,
                  backing == Backing::kShared ? target % kWindowBytes : target);
  };
  if (mapping.place != ArenaAddress{})
    return write(mapping.pages, Backing::kShared, raw(mapping.place));

  for (const Range part : complement(mapping.pages, mapping.live)) write(part, Backing::kGone, 0);
  for (const Range live : mapping.live) {
    std::vector<Range> shared;
    for (const auto& run : shared_.runs_in(live)) {
      const Range leaving = run.range & treat_as_copied;
      for (const Range part :
           leaving.empty() ? std::vector{run.range} : complement(run.range, {leaving})) {
        write(part, Backing::kShared, raw(run.place) + (part.start - run.range.start));
        shared.push_back(part);
      }
    }
    for (const Range part : complement(live, shared)) write(part, Backing::kCopied, part.start);
  }
}

void AddressSpace::release(Iova iova) {
  const Iova base{align_down(raw(iova), kPageSize)};
  const auto entry = mappings_.extract(base);
  if (!entry) return;
  const Mapping& mapping = entry.mapped();
  const u64 size = mapping.pages.size();
  write_entries(base, size, Backing::kUnmapped, false, 0);
  quiesce(arena_.fabric());
  iovas_.release(raw(base), size);

  if (mapping.owns_place) {
    allocations_.erase(mapping.pages.start);
    arena_.discard(mapping.place, size);
    queue_space_.release(raw(mapping.place), size);
  }
  for (const Range live : mapping.live) {
    coverage_.add(live, -1);
    for (const Range part : coverage_.uncovered(live)) shared_.unshare(part);
  }
}

void AddressSpace::unmapping(Range range) {
  if (coverage_.touches(range)) {
    for (auto& [base, mapping] : mappings_) {
      if ((mapping.pages & range).empty()) continue;
      for (const Range live : std::exchange(mapping.live, {})) {
        const Range lost = live & range;
        if (!lost.empty()) coverage_.add(lost, -1);
        for (const Range rest : lost.empty() ? std::vector{live} : complement(live, {lost})) {
          mapping.live.push_back(rest);
        }
      }
      publish(base, mapping);
    }
    quiesce(arena_.fabric());
  }
  shared_.drop(range);
}

void AddressSpace::remapping(Range range) {
  if (!shared_.runs_in(range).empty()) {
    for (auto& [base, mapping] : mappings_) {
      if ((mapping.pages & range).empty()) continue;
      mapping.why_copied = "it has been through mremap";
      publish(base, mapping, range);
    }
    quiesce(arena_.fabric());
    shared_.unshare(range, true);
  }
  shared_.make_anonymous(range);
}

std::string AddressSpace::describe(Iova iova) const {
  const auto found = mappings_.find(Iova{align_down(raw(iova), kPageSize)});
  if (found == mappings_.end()) return "not mapped";
  const Mapping& mapping = found->second;
  u64 shared = mapping.place != ArenaAddress{} ? mapping.pages.size() : 0;
  for (const auto& run : shared_.runs_in(mapping.pages)) shared += run.range.size();
  if (shared >= mapping.pages.size()) return "shared";
  const char* why =
      mapping.why_copied != nullptr ? mapping.why_copied : "it overlaps copied memory";
  if (shared == 0) return fmt::format("copied: {}", why);
  return fmt::format("shared, but {} of {} pages are copied: {}",
                     (mapping.pages.size() - shared) / kPageSize, mapping.pages.size() / kPageSize,
                     why);
}

}  // namespace uhca::model
