#include "model/memory/program/program_hooks.h"

#include <dlfcn.h>
#include <sys/resource.h>

#include "model/memory/program/attachment.h"
#include "model/shared/raw_memory.h"

namespace uhca::model {
namespace {

// Runs `action` under the lock, but not for the bus's own calls, which pass through the shim too.
// If it does not finish, the result is the type's zero, and the call itself goes ahead.
template <class Action, class Outcome = std::invoke_result_t<Action>>
Outcome from_hook(bool concerned, Action action) noexcept {
  if (!concerned || ProcessLock::held_here()) return Outcome();
  try {
    const ProcessLock lock;
    return action();
  } catch (const std::bad_alloc&) {
    return Outcome();
  }
}

Range range_at(u64 address, u64 length) { return {address, address + length}; }

bool is_shared(Range range) {
  bool shared = false;
  Attachment::for_each_memory([&](AddressSpace& memory) { shared |= memory.shares(range); });
  return shared;
}

bool is_disguised(Range range) { return any_page_has(range, kRemnant) || is_shared(range); }

void note_advice(Range range, int advice) {
  static constexpr std::array<std::tuple<PageNote, int, int>, 3> kLastingAdvice{{
      {kDontFork, MADV_DONTFORK, MADV_DOFORK},
      {kWipeOnFork, MADV_WIPEONFORK, MADV_KEEPONFORK},
      {kDontDump, MADV_DONTDUMP, MADV_DODUMP},
  }};
  for (const auto& [note, given, withdrawn] : kLastingAdvice) {
    if (advice == given) note_pages(range, note);
    if (advice == withdrawn) note_pages(range, 0, note);
  }
}

bool on_concerns(u64 address, u64 length) {
  return may_be_of_interest(range_at(address, length)) && !ProcessLock::held_here();
}

void on_changing(u64 address, u64 length) {
  from_hook(true, [&] {
    Attachment::for_each_memory(
        [&](AddressSpace& memory) { memory.changing(range_at(address, length)); });
  });
}

void on_changed(u64 address, u64 length, MemoryChange change, int argument, u64 before) {
  using enum MemoryChange;
  const Range range = range_at(address, length);
  from_hook(change == kAdvised || change == kAdvisedEarlier || may_be_of_interest(range), [&] {
    Attachment::for_each_memory(
        [&](AddressSpace& memory) { memory.changed(range, change, argument, before); });
    if (change == kUnmapped || change == kReplaced) note_pages(range, 0, ~0U);
    if (change == kAdvised) note_advice(range, argument);
    if (change == kAdvisedEarlier) note_pages(range, kUnknownAdvice);
    Attachment::for_each_memory(
        [&](AddressSpace& memory) { memory.share_again_if_unreachable(range); });
  });
}

// Returns the protection of what the program takes for one anonymous mapping, if sharing has split
// it or left a remnant. mremap would refuse the first, and grow the second into the arena.
std::optional<int> protection_if_split(Range range) {
  if (!any_page_has(range, kOnceShared)) return std::nullopt;
  const auto areas = mapped_areas(range);
  if (!areas) {
    const bool assumed = any_page_has(range, kRemnant) &&
                         raw_madvise(range.pointer(), range.size(), MADV_POPULATE_WRITE);
    return assumed ? std::optional(PROT_READ | PROT_WRITE) : std::nullopt;
  }
  u64 alike = 0;
  for (const MappedArea& area : *areas) {
    const bool remnant = !area.shared && Attachment::is_arena(area.inode);
    if ((area.is_anonymous() || remnant) && area.protection == areas->front().protection)
      alike += area.range.size();
  }
  if (alike != range.size() || (areas->size() == 1 && areas->front().is_anonymous()))
    return std::nullopt;
  return areas->front().protection;
}

Remap prepare_to_remap(Range range, u64 new_length, bool may_move) {
  if (is_shared(range)) return Remap::kNoMemory;
  const std::optional<int> protection = protection_if_split(range);
  if (!protection) return Remap::kGoAhead;
  const u32 notes = page_notes().at(range.start);
  // A mapping that may not move grows in place, because other threads may be storing to it.
  if (!may_move) {
    return extend(range, new_length, *protection, notes) ? Remap::kGrownInPlace : Remap::kNoMemory;
  }
  if (!rejoin(range, new_length, *protection, notes)) return Remap::kNoMemory;
  note_pages(range, 0, kOnceShared | kRemnant);
  return Remap::kGoAhead;
}

Remap on_prepare_to_remap(u64 address, u64 length, u64 new_length, bool may_move) {
  const Range range = range_at(address, length);
  return from_hook(may_be_of_interest(range),
                   [&] { return prepare_to_remap(range, new_length, may_move); });
}

void on_remapped(u64 from, u64 length, u64 to, u64 new_length) {
  const Range old = range_at(from, length);
  from_hook(may_be_of_interest(old),
            [&] { note_pages(range_at(to, new_length), page_notes().at(from) & kAnyAdvice); });
}

bool on_is_disguised(u64 address, u64 length) {
  const Range range = range_at(address, length);
  return from_hook(may_be_of_interest(range), [&] { return is_disguised(range); });
}

u64 on_mapping_length(u64 address) {
  u64 end = address;
  from_hook(true, [&] {
    const MappedAreas areas = mapped_areas({address, kAllAddresses.end}).value_or(MappedAreas{});
    for (const MappedArea& area : areas) {
      if (!area.shared || area.inode != areas.front().inode ||
          area.range.start != address + area.offset)
        break;
      end = area.range.end;
    }
  });
  return end - address;
}

bool on_forking() {
  bool safe = true;
  from_hook(true, [&] {
    Attachment::for_each_memory([&](AddressSpace& memory) { safe &= memory.before_fork(); });
  });
  return safe;
}

// Says whether the area is one of the bus's views of an arena, and not the program's memory.
bool is_view(const MappedArea& area) {
  return Attachment::is_arena(area.inode) && !is_disguised(area.range);
}

// Does what mlockall would, but spares the views. They are gibibytes of holes, which must neither
// be filled nor count against RLIMIT_MEMLOCK.
bool lock_all_but_views(int flags) {
  const MappedAreas areas = mapped_areas(kAllAddresses).value_or(MappedAreas{});
  if (syscall(SYS_mlockall, flags | MCL_ONFAULT) != 0) {
    const int error = errno;
    u64 size = 0;
    for (const MappedArea& area : areas) size += is_view(area) ? 0 : area.range.size();
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (error != ENOMEM || areas.empty() || size > limit.rlim_cur) return false;
  }
  for (const MappedArea& area : areas) {
    if (is_view(area)) syscall(SYS_munlock, area.range.start, area.range.size());
  }
  for (const MappedArea& area : areas) {
    if (is_view(area)) continue;
    syscall(SYS_mlock2, area.range.start, area.range.size(),
            (flags & MCL_ONFAULT) != 0 ? MLOCK_ONFAULT : 0);
  }
  if ((flags & MCL_FUTURE) != 0) syscall(SYS_mlockall, flags & ~MCL_CURRENT);
  return true;
}

bool on_lock_all(int flags) {
  return from_hook(true, [&] { return lock_all_but_views(flags); });
}

constexpr MemoryHooks kHooks{.registrations = &AddressSpace::registrations,
                             .concerns = on_concerns,
                             .changing = on_changing,
                             .changed = on_changed,
                             .prepare_to_remap = on_prepare_to_remap,
                             .remapped = on_remapped,
                             .is_disguised = on_is_disguised,
                             .mapping_length = on_mapping_length,
                             .forking = on_forking,
                             .lock_all = on_lock_all};

void before_fork() {
  from_hook(true, [] { ++forks_under_way(); });
  on_forking();
}

void after_fork_in_parent() {
  from_hook(true, [] {
    --forks_under_way();
    Attachment::for_each_memory(
        [](AddressSpace& memory) { memory.share_again_if_unreachable(kAllAddresses); });
  });
}

void after_fork_in_child() {
  ProcessLock::note_fork_in_child();
  Attachment::forget_worker();
}

bool install_hooks() {
  if (!ProcessLock::prepare() ||
      pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) != 0) {
    return false;
  }
  if (auto* watch = reinterpret_cast<WatchMemory*>(dlsym(RTLD_DEFAULT, kWatchMemorySymbol))) {
    watch(&kHooks);
  }
  return true;
}

}  // namespace

Result<> watch_program() {
  static const bool installed = install_hooks();
  if (!installed)
    return fail(ENOMEM, "the process was short of memory when it first opened a device");
  return {};
}

}  // namespace uhca::model
