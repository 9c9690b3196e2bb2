// One process's window of IOVAs: the queues that it has allocated and the memory that it has
// registered, and the page table through which the engine finds them. Not thread-safe.
#pragma once

#include <optional>

#include "hw/bus.h"
#include "model/bus/shared_pages.h"

namespace uhca::model {

class AddressSpace {
 public:
  AddressSpace(Arena& arena, u64 arena_inode, u32 window);

  Result<hw::DmaRange> allocate(size_t size);
  Result<Iova> map(const hw::DmaRequest& request);
  void release(Iova iova);  // of either kind
  std::string describe(Iova iova) const;

  // The application is about to unmap or replace the range: DMA must not reach what comes there.
  void unmapping(Range range);
  // The application is about to mremap the range, which must be ordinary memory for that.
  void remapping(Range range);

  SharedPages& shared_pages() { return shared_; }

 private:
  struct Mapping {
    Range pages;
    std::vector<Range> live;  // what the application has not unmapped since
    bool writable = true;
    bool owns_place = false;
    ArenaAddress place{};  // if the memory is the bus's own
    const char* why_copied = nullptr;
  };

  Result<Iova> reserve(u64 size, u64 alignment, u64 phase);
  std::optional<ArenaAddress> own_memory(Range pages) const;
  Result<> take_hold(const hw::DmaRequest& request, Mapping& mapping);
  void publish(Iova base, const Mapping& mapping, Range treat_as_copied = {});
  void write_entries(Iova first, u64 size, Backing backing, bool writable, u64 target);

  Arena& arena_;
  u32 window_;
  RangeAllocator iovas_;
  RangeAllocator queue_space_;
  SharedPages shared_;
  Coverage coverage_;
  std::map<Iova, Mapping> mappings_;  // by the IOVA of the first page
  std::map<u64, Iova> allocations_;   // by address
};

}  // namespace uhca::model
