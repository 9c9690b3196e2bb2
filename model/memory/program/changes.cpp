// What an AddressSpace does when the program changes its mappings or forks.
//
// Every change takes the same steps. The address space gives up sharing, so that the kernel acts on
// ordinary memory. It *holds* the pages: it marks their entries, and waits until no copy to or from
// them is under way or staged. The program's call runs. Then DMA resumes, or goes nowhere if a card
// would have kept the old pages.
#include <sys/mman.h>

#include "model/memory/program/address_space.h"
#include "model/memory/program/page_table.h"
#include "model/memory/program/process.h"
#include "model/shared/quiesce.h"

namespace uhca::model {
namespace {

constexpr u64 kWhenever = ~u64{0};

bool is_copied(PageEntry entry) {
  return entry.backing == Backing::kCopied || entry.backing == Backing::kProtected;
}

}  // namespace

// Applies `change(entry, addresses)` to the range's part of each registration that is numbered
// below `before`. Returns the workers to pass to settle().
template <class Change>
WorkerSet AddressSpace::update_entries(Range range, u64 before, Change change) {
  WorkerSet workers = 0;
  if (!coverage_.touches(range)) return workers;
  for (auto next = index_.begin(); next != index_.end();) {
    const int log_size = std::get<0>(*next);
    const u64 earliest = range.start - std::min(range.start, u64{1} << log_size);
    const auto end = index_.lower_bound({log_size, range.end, {}});
    for (next = index_.lower_bound({log_size, earliest, {}}); next != end; ++next) {
      const Iova base = std::get<Iova>(*next);
      const Mapping& mapping = mappings_.at(base);
      const Range part = mapping.pages & range;
      if (part.empty() || mapping.number >= before) continue;
      const auto change_run = [&](PageEntry entry, u64 first, u64 count) {
        const u64 start = mapping.pages.start + first * kPageSize;
        return entry.backing == Backing::kGone
                   ? entry
                   : change(entry, Range{start, start + count * kPageSize});
      };
      workers |=
          PageTable(arena_, base)
              .update((part.start - mapping.pages.start) / kPageSize, part.pages(), change_run);
    }
    next = index_.lower_bound({log_size + 1, 0, {}});
  }
  return workers;
}

void AddressSpace::settle(WorkerSet workers, Range lost) {
  if (workers == 0) return;
  quiesce(arena_.fabric(), workers);
  land(lost);
}

void AddressSpace::land(Range lost) {
  for (const auto& [adapter, land_staged] : adapters_)
    land_staged(lander_, *adapter, window_, lost);
}

void AddressSpace::hold(Range range) {
  settle(update_entries(range, kWhenever, [](PageEntry entry, Range) {
    entry.held = true;
    return entry;
  }));
}

// Lets the device use held pages again, by copying if they are no longer shared.
void AddressSpace::resume(Range range) {
  update_entries(range, kWhenever, [&](PageEntry entry, Range run) {
    if (entry.held && entry.backing == Backing::kShared && !shared_.any_in(run)) {
      entry.backing = Backing::kCopied;
      entry.page = run.start / kPageSize;
    }
    entry.held = false;
    return entry;
  });
}

void AddressSpace::lose(Range range, bool destroyed, u64 before) {
  const WorkerSet workers = update_entries(range, before, [&](PageEntry entry, Range run) {
    coverage_.update(run, [](u32 count) { return count - 1; });
    return PageEntry{.backing = Backing::kGone, .writable = entry.writable};
  });
  // Another thread may have mapped and registered the same addresses meanwhile.
  settle(workers, coverage_.touches(range) ? Range{} : range);
  shared_.forget(range, destroyed);
}

// If /proc cannot confirm that the runs are still mapped, they stay shared unless `needed` says
// that the caller cannot wait for a better moment.
void AddressSpace::unshare(const SharedPages::Runs& runs, bool needed) {
  if (runs.empty()) return;
  const auto areas = mapped_areas({runs.front().range.start, runs.back().range.end});
  if (!areas && !needed) return;
  const SharedPages::Survey survey = shared_.survey(runs, areas);
  for (const Range gone : survey.vanished) lose(gone, false, kWhenever);

  const bool alone = is_alone();
  for (const SharedPages::Run& run : survey.present) {
    for_each_piece(run.range, alone ? kMostMovedBytes : run.range.size(), [&](Range pages) {
      hold(pages);
      if (!alone || !shared_.make_anonymous(run.part(pages))) shared_.make_remnant(run.part(pages));
      resume(pages);
    });
  }
  shared_.settle_remnants();
}

void AddressSpace::changing(Range range) {
  unshare(shared_.runs_in(range), true);
  hold(range);
}

void AddressSpace::changed(Range range, MemoryChange change, int argument, u64 before) {
  if (change == MemoryChange::kUnmapped || change == MemoryChange::kReplaced) {
    lose(range, change == MemoryChange::kUnmapped, before);
  } else if (change == MemoryChange::kDiscarded || change == MemoryChange::kTrimmed) {
    if (change == MemoryChange::kDiscarded) shared_.zero(range);
    // Only private anonymous memory has lost its pages. A file or a shared mapping keeps them.
    const auto areas = coverage_.touches(range) ? mapped_areas(range) : std::nullopt;
    for (const MappedArea& area : areas.value_or(MappedAreas{})) {
      if (!area.shared && (area.inode == 0 || area.inode == arena_.inode()))
        lose(area.range, false, before);
    }
  } else if (change == MemoryChange::kProtected || change == MemoryChange::kPartlyProtected) {
    settle(update_entries(range, kWhenever, [&](PageEntry entry, Range) {
      const int needed = entry.writable ? PROT_READ | PROT_WRITE : PROT_READ;
      if (is_copied(entry) && (argument & needed) != needed) {
        entry.backing = Backing::kProtected;
      } else if (is_copied(entry) && change == MemoryChange::kProtected) {
        entry.backing = Backing::kCopied;
      }
      return entry;
    }));
  }
  resume(range);
}

// Returns the shared runs that a child would inherit. Those with MADV_DONTFORK can stay shared.
SharedPages::Runs AddressSpace::inherited_runs() const {
  SharedPages::Runs inherited = shared_.runs_in(kAllAddresses);
  std::erase_if(inherited, [](const SharedPages::Run& run) {
    return (page_notes().at(run.range.start) & kDontFork) != 0;
  });
  return inherited;
}

bool AddressSpace::before_fork() {
  unshare(inherited_runs(), true);
  shared_.retire_remnants();
  land();
  return inherited_runs().empty();
}

void AddressSpace::share_again_if_unreachable(Range range) {
  if (reachable_) return;
  for (const Range once :
       page_notes().select(range, [](u32 notes) { return notes & kOnceShared; })) {
    for (const Range part : coverage_.select(once, std::identity())) {
      const auto areas = mapped_areas(part);
      if (!areas) return;
      hold(part);
      shared_.share(part, *areas);
      for (const SharedPages::Run& run : shared_.runs_in(part)) {
        update_entries(run.range, kWhenever, [&](PageEntry entry, Range pages) {
          entry.backing = Backing::kShared;
          entry.page = raw(run.part(pages).place) % kWindowBytes / kPageSize;
          return entry;
        });
      }
      resume(part);
    }
  }
}

}  // namespace uhca::model
