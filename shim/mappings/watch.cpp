#include "shim/mappings/watch.h"

namespace uhca::shim {
namespace {

constexpr int kAdviceInstallGuard = 102;  // MADV_GUARD_INSTALL of Linux 6.13
constexpr int kAdviceDiscardLocked = 24;  // MADV_DONTNEED_LOCKED of Linux 5.18
constexpr u64 kAddressLimit = u64{1} << 56;

// The ranges that had lasting advice before the hooks came. If there were more, any range may have.
struct AdvisedRange {
  std::atomic<u64> address;
  std::atomic<u64> length;
};
constinit std::array<AdvisedRange, 256> early_advice{};
constinit std::atomic<u64> early_advice_count = 0;

// Null as well for a range that the kernel is going to refuse.
const MemoryHooks* hooks_for(u64 address, u64 length) {
  const bool valid = address % kPageSize == 0 && length != 0 && (address | length) < kAddressLimit;
  return valid ? memory_hooks.load(std::memory_order_acquire) : nullptr;
}

u64 whole_pages(u64 length) { return align_up(length, kPageSize); }

}  // namespace

constinit std::atomic<const MemoryHooks*> memory_hooks = nullptr;
constinit std::atomic<const MemoryHooks*> allocator_hooks = nullptr;
constinit std::atomic<FreeHook*> free_hook = nullptr;

PendingChange::PendingChange(u64 address, u64 length)
    : hooks_(hooks_for(address, length)), address_(address) {
  if (hooks_ == nullptr) return;
  length_ = whole_pages(length);
  registrations_ = hooks_->registrations->load();
  if (!hooks_->concerns(address_, length_)) return;
  undisturbed_.emplace();
  hooks_->changing(address_, length_);
}

void PendingChange::report(MemoryChange change, int argument, u64 kept) {
  if (kept >= length_) return;
  if (FreeHook* hook = free_hook.load(); hook != nullptr && change == MemoryChange::kUnmapped)
    hook(address_ + kept, length_ - kept, "unmapped");
  hooks_->changed(address_ + kept, length_ - kept, change, argument, registrations_);
  length_ = kept;
}

Remap PendingChange::prepare_to_remap(u64 new_length, bool may_move) const {
  if (length_ == 0) return Remap::kGoAhead;
  return hooks_->prepare_to_remap(address_, length_, whole_pages(new_length), may_move);
}

void PendingChange::remapped(u64 address, u64 length, bool source_stays) {
  length = whole_pages(length);
  const u64 kept = address == address_ ? std::min(length, length_) : 0;
  note_new_mapping(address + kept, length - kept);
  if (length_ != 0) hooks_->remapped(address_, length_, address, length);
  report(source_stays ? MemoryChange::kDiscarded : MemoryChange::kUnmapped, 0, kept);
}

// No other thread knows of the memory yet, so every registration of it is of something older.
void note_new_mapping(u64 address, u64 length) {
  if (const MemoryHooks* hooks = hooks_for(address, length)) {
    hooks->changed(address, whole_pages(length), MemoryChange::kReplaced, 0, ~u64{0});
  }
}

void note_early_advice(u64 address, u64 length) {
  if (memory_hooks.load() != nullptr) return;
  const u64 index = early_advice_count++;
  if (index >= early_advice.size()) return;
  early_advice[index].address = address;
  early_advice[index].length = length;
}

bool is_disguised(u64 address, u64 length) {
  const MemoryHooks* hooks = hooks_for(address, length);
  return hooks != nullptr && hooks->is_disguised(address, whole_pages(length));
}

u64 mapping_length(u64 address) {
  const MemoryHooks* hooks = hooks_for(address, kPageSize);
  return hooks != nullptr ? hooks->mapping_length(address) : 0;
}

bool prepare_to_fork() {
  const MemoryHooks* hooks = memory_hooks.load(std::memory_order_acquire);
  if (hooks == nullptr || hooks->forking()) return true;
  errno = ENOMEM;
  return false;
}

bool grows_or_moves(u64 address, u64 length, u64 new_length, int flags, u64 target) {
  length = whole_pages(length);
  new_length = whole_pages(new_length);
  const int placing = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP);
  if ((flags & ~(placing | MREMAP_MAYMOVE)) != 0 || new_length == 0 || new_length >= kAddressLimit)
    return false;
  if (placing == 0) return new_length > length;
  const bool overlaps = target < address + length && address < target + new_length;
  return (flags & MREMAP_MAYMOVE) != 0 && target % kPageSize == 0 && target < kAddressLimit &&
         !overlaps && ((flags & MREMAP_DONTUNMAP) == 0 || new_length == length);
}

MemoryChange change_by_advice(int advice) {
  switch (advice) {
    case MADV_DONTNEED:
    case kAdviceDiscardLocked:
    case kAdviceInstallGuard:
      return MemoryChange::kDiscarded;
    case MADV_REMOVE:
      return MemoryChange::kUnmapped;
    case MADV_DONTFORK:
    case MADV_DOFORK:
    case MADV_WIPEONFORK:
    case MADV_KEEPONFORK:
    case MADV_DONTDUMP:
    case MADV_DODUMP:
      return MemoryChange::kAdvised;
    default:
      return MemoryChange::kNone;
  }
}

}  // namespace uhca::shim

UHCA_INTERPOSE void uhca_watch_memory(const uhca::MemoryHooks* hooks) {
  using namespace uhca::shim;
  memory_hooks.store(hooks);
  if (allocator_is_glibcs()) allocator_hooks.store(hooks);

  const auto replay = [&](uhca::u64 address, uhca::u64 length) {
    if (hooks_for(address, length) != nullptr)
      hooks->changed(address, whole_pages(length), uhca::MemoryChange::kAdvisedEarlier, 0, 0);
  };
  if (early_advice_count > early_advice.size()) return replay(0, kAddressLimit - uhca::kPageSize);
  for (const AdvisedRange& range : early_advice) replay(range.address, range.length);
}
