// The model's IOMMU, and access by IOVA.
#pragma once

#include "base/byte_order.h"
#include "model/shared/worker.h"

namespace uhca::model {

// A *followed* IOVA stands for a virtual address of a window's process, whatever is mapped there.
// It has no entry in a page table: a system call makes each access, so the kernel does the paging.
inline constexpr u32 kFollowedAddressBits = 48;
constexpr Iova followed_iova(u32 window, u64 address) {
  return Iova{u64{1} << 63 | u64{window} << kFollowedAddressBits | address};
}
constexpr bool is_followed(Iova iova) { return raw(iova) >> 63 != 0; }

// Finds the contiguous memory from `iova` on. `writable` says whether the mapping allows writes
// too.
Step translate_iova(Worker& worker, const AdapterState& adapter, Iova iova, bool write,
                    Extent& extent, bool* writable = nullptr);

// Copies `size` bytes, which both extents hold.
[[gnu::noinline]] Step copy_extent_slowly(Worker& worker, const Extent& to, const Extent& from,
                                          u64 size);

inline Step copy_extent(Worker& worker, const Extent& to, const Extent& from, u64 size) {
  if (to.reach <= Reach::kPrivate && from.reach <= Reach::kPrivate) [[likely]] {
    return worker.copy(to.address, from.address, size);
  }
  return copy_extent_slowly(worker, to, from, size);
}

inline Extent local_extent(const void* address, u64 length) {
  return {static_cast<u8*>(const_cast<void*>(address)), length, Reach::kPrivate};
}

Step dma_read(Worker& worker, const AdapterState& adapter, Iova from, Bytes to);
Step dma_write(Worker& worker, const AdapterState& adapter, Iova to, ConstBytes from);

// Returns the entry at `index` in a list that starts at octword `list`. Its low bits are flags.
u64 listed_entry(const AdapterState& adapter, u32 list, u64 index);
inline Iova page_in(u64 entry) { return Iova{align_down(entry, 256)}; }

// Returns null unless the memory is in the arena, and the arena can be mapped.
inline u8* direct_address(Worker& worker, ArenaAddress address) {
  return address == ArenaAddress{} ? nullptr : worker.arena().at(address);
}

// Only the daemon reaches rings and records that lie outside the arena.
[[gnu::noinline]] Step read_ring_slowly(Worker& worker, const AdapterState& adapter,
                                        const Ring& ring, u64 offset, Bytes to);
[[gnu::noinline]] Step write_ring_slowly(Worker& worker, const AdapterState& adapter,
                                         const Ring& ring, u64 offset, ConstBytes from);
[[gnu::noinline]] Step read_record_slowly(Worker& worker, const AdapterState& adapter, Iova iova,
                                          u32& value);

// Points `bytes` at part of a ring, in place if it can and otherwise in `scratch`.
inline Step view_ring(Worker& worker, const AdapterState& adapter, const Ring& ring, u64 offset,
                      Bytes scratch, const u8*& bytes) {
  if (const u8* base = direct_address(worker, ring.direct)) [[likely]] {
    bytes = base + offset;
    return Step::kDone;
  }
  bytes = scratch.data();
  return read_ring_slowly(worker, adapter, ring, offset, scratch);
}

// Reads the big-endian counter at `index` of a doorbell record.
inline Step read_record(Worker& worker, const AdapterState& adapter, const Record& record,
                        u32 index, u32& value) {
  if (auto* words = reinterpret_cast<u32*>(direct_address(worker, record.direct))) [[likely]] {
    value = big_endian(std::atomic_ref(words[index]).load(std::memory_order_acquire));
    return Step::kDone;
  }
  u32 slow = 0;  // This lets `value` stay in a register.
  const Step step = read_record_slowly(worker, adapter, record.iova + 4 * index, slow);
  value = slow;
  return step;
}

}  // namespace uhca::model
