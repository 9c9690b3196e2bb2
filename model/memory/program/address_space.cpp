// How an AddressSpace allocates and registers memory. changes.cpp has what it does when the program
// later changes its mappings.
#include "model/memory/program/address_space.h"

#include <bit>

#include "model/memory/dma.h"
#include "model/memory/program/page_table.h"
#include "model/memory/program/process.h"
#include "model/shared/raw_memory.h"

namespace uhca::model {
namespace {

constexpr u64 kLargestQueueAlignment = u64{2} << 20;

std::unexpected<BusRefusal> refusal(int code, const char* cause) {
  return std::unexpected(BusRefusal{code, cause});
}

// Neither a PageEntry nor a followed IOVA can name a page past the end.
Refusable<> check_addresses(u64 address, u64 length) {
  if (length == 0 || address >= hw::kUserAddressEnd || length > hw::kUserAddressEnd - address)
    return refusal(EINVAL, "that is not a range of memory");
  return {};
}

// Faults the pages in, as pinning would. Before Linux 5.14 it can only check that they are mapped.
bool can_pin(Range range, bool writable) {
  const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  if (raw_madvise(range.pointer(), range.size(), advice)) return true;
  return !raw_madvise(nullptr, 0, advice) &&
         syscall(SYS_msync, range.start, range.size(), MS_ASYNC) == 0;
}

// Judges anonymous memory by its protection alone, so that untouched pages stay untouched.
bool is_accessible(Range range, bool writable, const std::optional<MappedAreas>& areas,
                   u64 arena_inode) {
  if (!areas) return can_pin(range, writable);
  u64 accessible = 0;
  for (const MappedArea& area : *areas) {
    if ((area.protection & (writable ? PROT_WRITE : PROT_READ)) != 0 &&
        (area.is_anonymous() || area.inode == arena_inode || can_pin(area.range, writable))) {
      accessible += area.range.size();
    }
  }
  return accessible == range.size();
}

}  // namespace

AddressSpace::AddressSpace(Arena& arena, u32 window, Worker& lander)
    : arena_(arena), window_(window), lander_(lander), shared_(arena, window) {
  // The program that this process ran before an exec may have left data in the window.
  arena.discard(ArenaAddress{window_start(window)}, kWindowBytes);
  iovas_.release(window_start(window), kWindowBytes);
  for_each_chunk(window, kQueues, [&](u64 start, u64 size) { queue_space_.release(start, size); });
}

void AddressSpace::add_adapter(AdapterState& adapter, bool reachable, LandStaged land_staged) {
  adapters_.emplace(&adapter, land_staged);
  reachable_ = reachable;
}

Refusable<Iova> AddressSpace::reserve(u64 size, u64 alignment, u64 phase) {
  if (!reserve_own_memory() || arena_.page_entry(Iova{window_start(window_)}) == nullptr) {
    return refusal(ENOMEM, "the process is short of address space (is `ulimit -v` set?)");
  }
  static_assert(kWindowBytes >> 30 == 256);
  const auto iova = iovas_.allocate(size, alignment, phase);
  if (!iova) return refusal(ENOMEM, "a process can register at most 256 GiB");
  return Iova{*iova};
}

Refusable<hw::DmaRange> AddressSpace::allocate(size_t size) {
  size = align_up(std::clamp<u64>(size, 1, kWindowBytes), kPageSize);
  const Iova iova = TRY(reserve(size, std::min(std::bit_ceil(size), kLargestQueueAlignment), 0));
  const auto place = queue_space_.allocate(size);
  u8* host = place ? arena_.at(ArenaAddress{*place}) : nullptr;
  if (host == nullptr) {
    iovas_.release(raw(iova), size);
    if (!place) return refusal(ENOMEM, "the process has no room for so large a queue");
    queue_space_.release(*place, size);
    return refusal(ENOMEM, "the process cannot map a queue (is `ulimit -v` set?)");
  }
  const Mapping& mapping = mappings_[iova] = {
      .pages = Range::pages_of(host, size), .place = ArenaAddress{*place}, .owns_place = true};
  allocations_[mapping.pages.start] = iova;
  publish(iova, mapping, true);
  return hw::DmaRange{host, iova, size};
}

std::optional<ArenaAddress> AddressSpace::own_memory(Range pages) const {
  const auto next = allocations_.upper_bound(pages.start);
  if (next == allocations_.begin()) return std::nullopt;
  const Mapping& allocation = mappings_.at(std::prev(next)->second);
  if (pages.end > allocation.pages.end) return std::nullopt;
  return allocation.place + (pages.start - allocation.pages.start);
}

Refusable<Iova> AddressSpace::map(const hw::DmaRequest& request) {
  const auto address = reinterpret_cast<u64>(request.address);
  TRY(check_addresses(address, request.length));
  Mapping mapping{.pages = Range::pages_of(request.address, request.length)};
  const u64 size = mapping.pages.size();
  const Iova base = TRY(reserve(size, std::max(request.alignment, kPageSize), mapping.pages.start));
  if (const auto place = own_memory(mapping.pages)) {
    mapping.place = *place;
  } else if (const Refusable<> held = take_hold(request, mapping); held) {
    mapping.number = registrations++;
    coverage_.update(mapping.pages, [](u32 count) { return count + 1; });
    index_.emplace(std::bit_width(size), mapping.pages.start, base);
  } else {
    iovas_.release(raw(base), size);
    return std::unexpected(held.error());
  }
  publish(base, mappings_[base] = mapping, request.writable);
  return base + address % kPageSize;
}

// Checks the memory and shares what it can. A page that another registration covers stays as it is,
// so that all agree on how to reach it. A partly covered page has other data, and stays private.
Refusable<> AddressSpace::take_hold(const hw::DmaRequest& request, Mapping& mapping) {
  const std::optional<MappedAreas> areas = mapped_areas(mapping.pages);
  if (!is_accessible(mapping.pages, request.writable, areas, arena_.inode())) {
    return refusal(EFAULT, request.writable ? "it is not all mapped and writable"
                                            : "it is not all mapped and readable");
  }
  take_interest(mapping.pages);
  for (const Range gone : shared_.survey(shared_.runs_in(mapping.pages), areas).vanished) {
    lose(gone, false, registrations);
  }

  const auto address = reinterpret_cast<u64>(request.address);
  const Range whole{align_up(address, kPageSize), align_down(address + request.length, kPageSize)};
  if (whole.size() != mapping.pages.size()) mapping.why_copied = "it covers part of a page";
  const OwnVector<Range> fresh = coverage_.select(whole, std::logical_not());
  for (const Range part : fresh) {
    const char* why = followed_.touches(part) ? "it overlaps a region that is paged on demand"
                      : areas                 ? shared_.share(part, *areas)
                                              : "/proc could not be read";
    if (why != nullptr) mapping.why_copied = why;
  }

  if (reachable_ || !(request.writable || request.for_peers) ||
      shared_pages_in(mapping.pages) == mapping.pages.pages()) {
    return {};
  }
  for (const Range part : fresh) unshare(shared_.runs_in(part), false);
  return refusal(
      EPERM,
      "the kernel lets no other process copy it: this one must be dumpable when it opens "
      "the device (PR_SET_DUMPABLE), or else register whole pages before it starts threads");
}

void AddressSpace::publish(Iova base, const Mapping& mapping, bool writable) {
  const PageTable table(arena_, base);
  const auto write = [&](Range part, Backing backing, u64 target) {
    table.write((part.start - mapping.pages.start) / kPageSize, part.pages(),
                PageEntry{.backing = backing, .writable = writable, .page = target / kPageSize});
  };
  if (mapping.place != ArenaAddress{})
    return write(mapping.pages, Backing::kShared, raw(mapping.place) % kWindowBytes);

  u64 next = mapping.pages.start;
  for (const SharedPages::Run& run : shared_.runs_in(mapping.pages)) {
    write({next, run.range.start}, Backing::kCopied, next);
    write(run.range, Backing::kShared, raw(run.place) % kWindowBytes);
    next = run.range.end;
  }
  write({next, mapping.pages.end}, Backing::kCopied, next);
}

void AddressSpace::release(Iova iova) {
  const Iova base{align_down(raw(iova), kPageSize)};
  const auto entry = mappings_.extract(base);
  if (!entry) return;
  const Mapping& mapping = entry.mapped();
  const Range pages = mapping.pages;
  const bool registered = mapping.place == ArenaAddress{};
  const WorkerSet users =
      PageTable(arena_, base).update(0, pages.pages(), [&](PageEntry old, u64 first, u64 count) {
        const u64 start = pages.start + first * kPageSize;
        if (registered && old.backing != Backing::kGone)
          coverage_.update({start, start + count * kPageSize},
                           [](u32 others) { return others - 1; });
        return PageEntry{};
      });
  // Workers reach a queue without the page table. If the daemon has died, it has not stopped them.
  settle(arena_.fabric().daemon_dead.raised() ? kEveryWorker : users);
  iovas_.release(raw(base), pages.size());

  if (mapping.owns_place) {
    allocations_.erase(pages.start);
    if (arena_.discard(mapping.place, pages.size()))
      queue_space_.release(raw(mapping.place), pages.size());
  }
  if (!registered) return;
  index_.erase({std::bit_width(pages.size()), pages.start, base});
  for (const Range part : coverage_.select(pages, std::logical_not())) {
    unshare(shared_.runs_in(part), false);
  }
}

Refusable<Iova> AddressSpace::follow(Bytes addresses) {
  const auto address = reinterpret_cast<u64>(addresses.data());
  TRY(check_addresses(address, addresses.size()));
  if (!reachable_) {
    return refusal(EPERM,
                   "the kernel lets no other process copy it: this one must be dumpable when it "
                   "opens the device (PR_SET_DUMPABLE)");
  }
  const Range pages = Range::pages_of(addresses.data(), addresses.size());
  if (reserve_own_memory()) {
    unshare(shared_.runs_in(pages), true);
    if (!shared_.any_in(pages)) {
      followed_.update(pages, [](u32 count) { return count + 1; });
      return followed_iova(window_, address);
    }
  }
  return refusal(ENOMEM, "the process is short of memory (is `ulimit -v` set?)");
}

void AddressSpace::unfollow(Bytes addresses) {
  followed_.update(Range::pages_of(addresses.data(), addresses.size()),
                   [](u32 count) { return count - 1; });
}

u64 AddressSpace::shared_pages_in(Range range) const {
  u64 pages = 0;
  for (const SharedPages::Run& run : shared_.runs_in(range)) pages += run.range.pages();
  return pages;
}

AddressSpace::Backings AddressSpace::describe(Iova iova) const {
  const auto found = mappings_.find(Iova{align_down(raw(iova), kPageSize)});
  if (found == mappings_.end()) return {};
  const Mapping& mapping = found->second;
  const u64 pages = mapping.pages.pages();
  return {pages, mapping.place != ArenaAddress{} ? pages : shared_pages_in(mapping.pages),
          mapping.why_copied != nullptr ? mapping.why_copied : "it overlaps copied memory"};
}

}  // namespace uhca::model
