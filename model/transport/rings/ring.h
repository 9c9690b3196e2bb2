// A ring of WQEs or CQEs, with the counter that the driver keeps for it in a doorbell record.
//
// Each rule of a queue is a template that takes either kind of ring. With an AnyRing it is the
// general path, and with a MappedRing it is the fast path.
#pragma once

#include <infiniband/mlx5dv.h>

#include "model/memory/dma.h"

namespace uhca::model {

// A ring that this process has mapped. `kLogStride` is zero if the entries' size can vary.
template <u8 kLogStride = 0>
struct MappedRing {
  static constexpr Pace kPace = Pace::kFast;

  u8* base;
  u32* record;
  u32 mask;  // This is the number of entries, less one.
  u8 log_stride;

  UHCA_INLINE u8* at(u32 index) const {
    return base + (u64{index & mask} << (kLogStride != 0 ? kLogStride : log_stride));
  }
  UHCA_INLINE u32 counter() const {
    return big_endian(std::atomic_ref(*record).load(std::memory_order_acquire));
  }

  UHCA_INLINE u8* find(Worker& /*worker*/, u32 index) const { return at(index); }
  UHCA_INLINE Step view(Worker& /*worker*/, u32 index, Bytes /*scratch*/, const u8*& entry) const {
    entry = at(index);
    return Step::kDone;
  }
  UHCA_INLINE Step read_counter(Worker& /*worker*/, u32& value) const {
    value = counter();
    return Step::kDone;
  }
};

// A ring wherever it lies, even in a guest's memory.
struct AnyRing {
  static constexpr Pace kPace = Pace::kGeneral;

  const AdapterState& adapter;
  const Ring& memory;
  const Record& record;
  u32 mask;
  u8 log_stride;
  u8 word = 0;    // The counter is this word of the record.
  u32 start = 0;  // The first entry is at this byte of the memory.

  u64 offset(u32 index) const { return start + (u64{index & mask} << log_stride); }

  // Returns null if only DMA reaches the entry.
  u8* find(Worker& worker, u32 index) const {
    u8* base = direct_address(worker, memory.direct);
    return base != nullptr ? base + offset(index) : nullptr;
  }
  // Points `entry` into the ring if it can, and otherwise at a copy in `scratch`.
  Step view(Worker& worker, u32 index, Bytes scratch, const u8*& entry) const {
    return view_ring(worker, adapter, memory, offset(index), scratch.first(1U << log_stride),
                     entry);
  }
  Step read_counter(Worker& worker, u32& value) const {
    return read_record(worker, adapter, record, word, value);
  }

  // Returns false if the fast path cannot use the ring.
  template <u8 kLogStride>
  bool map(Worker& worker, MappedRing<kLogStride>& mapped) const {
    u8* base = find(worker, 0);
    auto* words = reinterpret_cast<u32*>(direct_address(worker, record.direct));
    if (base == nullptr || words == nullptr || (kLogStride != 0 && log_stride != kLogStride))
      return false;
    mapped = {base, words + word, mask, log_stride};
    return true;
  }
};

inline constexpr u8 kLogBlockBytes = 6;  // A send queue's block and a short CQE have this size.

constexpr u32 ring_mask(u8 log_size) { return (1U << log_size) - 1; }

inline AnyRing ring_of(const AdapterState& adapter, const Cq& cq) {
  return {adapter, cq.ring, cq.record, ring_mask(cq.config.log_size), cq.config.log_stride};
}
inline AnyRing ring_of(const AdapterState& adapter, const Srq& srq) {
  return {adapter, srq.ring, srq.record, ring_mask(srq.config.log_size), srq.config.log_stride};
}
inline AnyRing receive_ring(const AdapterState& adapter, const Qp& qp) {
  return {adapter, qp.ring, qp.record, ring_mask(qp.config.log_rq_size), qp.config.log_rq_stride};
}
inline AnyRing send_ring(const AdapterState& adapter, const Qp& qp) {
  const u32 mask = ring_mask(qp.config.log_sq_size);
  return {adapter, qp.ring, qp.record, mask, kLogBlockBytes, MLX5_SND_DBR, qp.send_queue_offset};
}

}  // namespace uhca::model
