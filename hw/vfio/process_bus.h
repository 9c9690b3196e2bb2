// One process's use of a VFIO device: its window of IOVAs, and the BAR pages that it has mapped.
#pragma once

#include <map>
#include <mutex>

#include "base/private_fd.h"
#include "base/range_allocator.h"
#include "hw/bus.h"

namespace uhca::hw {

// The parameters of a BusGrant, whose descriptors are the container's and the device's.
struct VfioGrant {
  u64 window_start = 0;
  u64 window_size = 0;
  u64 bar_offset = 0;  // in the device's descriptor
  u64 bar_size = 0;
};

// Removes every mapping in a range, whichever process made it.
void unmap_iovas(int container, u64 start, u64 size);

class VfioProcessBus final : public Bus {
 public:
  VfioProcessBus(Fd container, Fd device, const VfioGrant& grant);
  ~VfioProcessBus() override;

  Result<DmaRange> allocate(size_t size) override;
  void free(const DmaRange& range) override;
  Result<Iova> map(const DmaRequest& request) override;
  void unmap(Iova iova) override;
  std::string describe(Iova /*iova*/) override { return "pinned"; }
  Result<Uar> map_uar(u32 index) override;
  u32 read32(u64 offset) override;
  void write32(u64 offset, u32 value) override;

 private:
  Result<u64> pin(u64 address, u64 size, bool writable, u64 alignment, u64 phase);
  u64 unpin(u64 iova);  // returns the size
  Result<u8*> bar_page(u64 index);

  const CheckedFd container_;
  const CheckedFd device_;
  const VfioGrant grant_;
  std::mutex mutex_;
  RangeAllocator free_iovas_;
  std::map<u64, u64> pinned_;  // sizes by IOVA
  std::map<u64, u8*> bar_pages_;
};

}  // namespace uhca::hw
