#include "hw/vfio/process_bus.h"

#include <linux/vfio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "base/byte_order.h"
#include "base/private_fd.h"
#include "base/range_allocator.h"
#include "hw/vfio/vfio.h"

namespace uhca::hw {
namespace {

constexpr u64 kHugePageSize = u64{2} << 20;

Failure descriptor_closed() {
  return fail(EBADF, "the program has closed the card's VFIO descriptors: open the device again");
}

Failure explain_pin_failure(u64 address, u64 size) {
  if (rlimit limit{}; errno == ENOMEM && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
                      limit.rlim_cur != RLIM_INFINITY) {
    return fail(ENOMEM,
                "pinning {} KiB more would pass the memlock limit of {} KiB: raise it with "
                "`ulimit -l`, or see `uhca doctor`",
                size / 1024, limit.rlim_cur / 1024);
  }
  if (errno == EBADF) return descriptor_closed();
  if (errno == ENOSPC) {
    return fail(ENOMEM, "VFIO allows no more mappings: raise vfio_iommu_type1's dma_entry_limit");
  }
  return fail_errno("pinning {} bytes at {:#x} for DMA", size, address);
}

// Huge pages spare the IOMMU's cache, if the administrator has set any aside.
Result<Bytes> map_anonymous(size_t size) {
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS;
  void* memory = MAP_FAILED;
  if (size >= kHugePageSize) {
    size = align_up(size, kHugePageSize);
    memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                  kFlags | MAP_HUGETLB | std::countr_zero(kHugePageSize) << MAP_HUGE_SHIFT, -1, 0);
  }
  if (memory == MAP_FAILED) memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, kFlags, -1, 0);
  if (memory == MAP_FAILED) return fail_errno("allocating {} bytes for DMA", size);
  // Before Linux 5.12, a fork could leave the device with the child's copy of a page.
  madvise(memory, size, MADV_DONTFORK);
  return Bytes(static_cast<u8*>(memory), size);
}

class VfioProcessBus final : public Bus {
 public:
  VfioProcessBus(Fd container, Fd device, const VfioGrant& grant)
      : container_(std::move(container)), device_(std::move(device)), grant_(grant) {
    free_iovas_.release(grant.window_start, grant.window_size);
  }

  // What is still pinned stays so until the owner has destroyed the objects that may use it.
  ~VfioProcessBus() override {
    for (const auto& [pages, start] : bar_pages_) munmap(start, pages.second * kPageSize);
  }

  Result<DmaRange> allocate(size_t size) override {
    size = align_up(size, kPageSize);
    const Bytes memory = TRY(map_anonymous(size));
    Result<u64> iova = pin(reinterpret_cast<u64>(memory.data()), memory.size(), true,
                           std::min(std::bit_ceil(size), kHugePageSize), 0);
    if (!iova) {
      munmap(memory.data(), memory.size());
      return Failure(std::move(iova).error());
    }
    return DmaRange{memory.data(), Iova{*iova}, size};
  }

  void free(const DmaRange& range) override { munmap(range.host, unpin(raw(range.iova))); }

  Result<Iova> map(const DmaRequest& request) override {
    const auto address = reinterpret_cast<u64>(request.address);
    const u64 first = align_down(address, kPageSize);
    if (request.length > grant_.window_size) {
      return fail(ENOMEM, "{} bytes are more than this process's {} GiB of IOMMU addresses",
                  request.length, grant_.window_size >> 30);
    }
    const u64 size = align_up(address + std::max<size_t>(request.length, 1), kPageSize) - first;
    // A read-only pin of an untouched page would hold the zero page, and miss later stores. This
    // fails on memory that is itself read-only, which has no such stores.
    if (!request.writable) madvise(reinterpret_cast<void*>(first), size, MADV_POPULATE_WRITE);
    const u64 alignment = std::max(request.alignment, kPageSize);
    return Iova{TRY(pin(first, size, request.writable, alignment, first)) + (address - first)};
  }

  void unmap(Iova iova) override { unpin(align_down(raw(iova), kPageSize)); }

  std::string describe(Iova /*iova*/) override { return "pinned"; }

  Result<Uar> map_uar(u32 index) override {
    return Uar{.index = index, .page = TRY(bar_page(index))};
  }

  // Where there is no page, an access ends as one that no device answers.
  u32 read32(u64 offset) override {
    const Result<u8*> page = bar_page(offset / kPageSize);
    if (!page) return ~u32{0};
    return big_endian<u32>(*reinterpret_cast<volatile u32*>(*page + offset % kPageSize));
  }

  void write32(u64 offset, u32 value) override {
    if (const Result<u8*> page = bar_page(offset / kPageSize)) {
      *reinterpret_cast<volatile u32*>(*page + offset % kPageSize) = big_endian(value);
    }
  }

  Result<u8*> map_device_memory(u64 offset, u64 size) override {
    const u64 first = offset / kPageSize;
    const u64 end = align_up(offset + size, kPageSize) / kPageSize;
    return TRY(bar_page(first, end - first)) + offset % kPageSize;
  }

 private:
  Result<u64> pin(u64 address, u64 size, bool writable, u64 alignment, u64 phase) {
    const std::scoped_lock lock(mutex_);
    const std::optional<u64> iova = free_iovas_.allocate(size, alignment, phase);
    if (!iova) {
      return fail(ENOMEM, "{} more bytes do not fit in this process's {} GiB of IOMMU addresses",
                  size, grant_.window_size >> 30);
    }
    vfio_iommu_type1_dma_map request{
        .argsz = sizeof request,
        .flags = VFIO_DMA_MAP_FLAG_READ | (writable ? VFIO_DMA_MAP_FLAG_WRITE : 0U),
        .vaddr = address,
        .iova = *iova,
        .size = size};
    if (ioctl(container_.get(), VFIO_IOMMU_MAP_DMA, &request) != 0) {
      const Failure failure = explain_pin_failure(address, size);
      free_iovas_.release(*iova, size);
      return failure;
    }
    pinned_.emplace(*iova, size);
    return *iova;
  }

  // Returns the size.
  u64 unpin(u64 iova) {
    const std::scoped_lock lock(mutex_);
    const auto mapping = pinned_.extract(iova);
    if (!mapping) return 0;
    unmap_iovas(container_.get(), iova, mapping.mapped());
    free_iovas_.release(iova, mapping.mapped());
    return mapping.mapped();
  }

  // Page by page, so that a stray store in a client cannot reach a page that it has no use for.
  Result<u8*> bar_page(u64 index, u64 count = 1) {
    const std::scoped_lock lock(mutex_);
    const auto known = bar_pages_.find({index, count});
    if (known != bar_pages_.end()) return known->second;
    if (index + count > grant_.bar_size / kPageSize)
      return fail(EINVAL, "BAR 0 has no page {}", index + count - 1);
    void* page = mmap(nullptr, count * kPageSize, PROT_READ | PROT_WRITE, MAP_SHARED, device_.get(),
                      grant_.bar_offset + index * kPageSize);
    if (page == MAP_FAILED && errno == EBADF) return descriptor_closed();
    if (page == MAP_FAILED) return fail_errno("mapping page {} of BAR 0", index);
    return bar_pages_[{index, count}] = static_cast<u8*>(page);
  }

  const CheckedFd container_;
  const CheckedFd device_;
  const VfioGrant grant_;
  std::mutex mutex_;
  RangeAllocator free_iovas_;
  std::map<u64, u64> pinned_;                     // sizes by IOVA
  std::map<std::pair<u64, u64>, u8*> bar_pages_;  // by the first page and the count
};

}  // namespace

void unmap_iovas(int container, u64 start, u64 size) {
  vfio_iommu_type1_dma_unmap request{.argsz = sizeof request, .iova = start, .size = size};
  ioctl(container, VFIO_IOMMU_UNMAP_DMA, &request);
}

Result<std::unique_ptr<Bus>> open_vfio_client(BusGrant grant) {
  if (grant.kind != BusKind::kVfio || grant.descriptors.size() != 2 ||
      grant.parameters.size() != sizeof(VfioGrant)) {
    return fail(EPROTO, "the daemon's grant is not one for VFIO");
  }
  return std::make_unique<VfioProcessBus>(std::move(grant.descriptors[0]),
                                          std::move(grant.descriptors[1]),
                                          from_bytes<VfioGrant>(grant.parameters));
}

}  // namespace uhca::hw
