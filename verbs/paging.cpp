#include "verbs/paging.h"

#include <sys/mman.h>

namespace uhca::verbs {
namespace {

// Returns zero, or the error that Linux's driver gives. Before Linux 5.14 this can only check that
// the pages are mapped.
int populate(void* pages, u64 size, bool write) {
  const int advice = write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  if (madvise(nullptr, 0, advice) != 0) return msync(pages, size, MS_ASYNC) == 0 ? 0 : EFAULT;
  if (madvise(pages, size, advice) == 0) return 0;
  return errno == EINVAL ? EPERM : EFAULT;
}

Result<> prefetch(const PagedRegions::Region& region, u32 advice, const ibv_sge& range) {
  // Linux lets the range run on to the end of the region's last page.
  const auto first = reinterpret_cast<u64>(region.addresses.data());
  const u64 room = align_up(first + region.addresses.size(), kPageSize) - first;
  const u64 offset = range.addr - region.start;
  if (offset >= room || range.length > room - offset) {
    return fail(EFAULT, "{} bytes at {:#x} lie outside lkey {:#x}", range.length, range.addr,
                range.lkey);
  }
  // The device finds a page that is present without being told of it.
  if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT || range.length == 0) return {};
  const bool write = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
  const u64 start = align_down(first + offset, kPageSize);
  const int error =
      populate(reinterpret_cast<void*>(start), first + offset + range.length - start, write);
  if (error == 0) return {};
  return fail(error, "the {} bytes at {:#x} are not all mapped for {}", range.length,
              first + offset, write ? "writing" : "reading");
}

}  // namespace

// These are a ConnectX's abilities, so that a program chooses as it would on a card.
void describe_paging(const hw::Bus& bus, ibv_device_attr_ex& device) {
  constexpr u32 kReliable = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE |
                            IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC |
                            IBV_ODP_SUPPORT_SRQ_RECV;
  if (!bus.can_follow()) return;
  device.odp_caps = {IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
                     {.rc_odp_caps = kReliable, .ud_odp_caps = IBV_ODP_SUPPORT_SEND}};
  device.xrc_odp_caps = kReliable & ~IBV_ODP_SUPPORT_RECV;
}

void PagedRegions::set(u32 key, const Region& region) {
  const std::lock_guard lock(mutex_);
  regions_[key] = region;
}

void PagedRegions::remove(u32 key) {
  const std::lock_guard lock(mutex_);
  regions_.erase(key);
}

Result<PagedRegions::Region> PagedRegions::find(u32 pd, u32 key, bool write) {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(key);
  if (found == regions_.end())
    return fail(ENOENT, "lkey {:#x} names no region with IBV_ACCESS_ON_DEMAND", key);
  if (found->second.pd != pd) return fail(EPERM, "lkey {:#x} belongs to another PD", key);
  if (write && !found->second.writable)
    return fail(EPERM, "lkey {:#x} was registered without IBV_ACCESS_LOCAL_WRITE", key);
  return found->second;
}

Result<> PagedRegions::advise(u32 pd, u32 advice, u32 flags, std::span<const ibv_sge> ranges) {
  if ((flags & ~IBV_ADVISE_MR_FLAG_FLUSH) != 0)
    return fail(EINVAL, "flags {:#x} are unknown", flags & ~IBV_ADVISE_MR_FLAG_FLUSH);
  if (ranges.empty()) return fail(EINVAL, "the list of ranges is empty");
  if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
    return fail(EOPNOTSUPP, "advice {} is unknown", advice);
  for (const ibv_sge& range : ranges) {
    const Region region = TRY(find(pd, range.lkey, advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE));
    // Without the flag Linux fetches later, and so tells nobody of a failure.
    Result<> fetched = prefetch(region, advice, range);
    if (!fetched && flags == IBV_ADVISE_MR_FLAG_FLUSH) return fetched;
  }
  return {};
}

}  // namespace uhca::verbs
