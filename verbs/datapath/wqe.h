// The segments of a WQE, and a writer that lays them into a ring.
#pragma once

#include <infiniband/mlx5dv.h>

#include <cstring>

#include "base/byte_order.h"
#include "verbs/datapath/work_queue.h"

namespace uhca::verbs {

inline constexpr u32 kBlockBytes = MLX5_SEND_WQE_BB;
inline constexpr u32 kInlineHeaderBytes = sizeof(mlx5_wqe_inl_data_seg);
inline constexpr u32 kAtomicBytes = 8;
inline constexpr u32 kBindBytes = 3 * kBlockBytes;
inline constexpr u32 kInvalidateBytes = 2 * kBlockBytes;
inline constexpr u64 kMaxWindowBytes = u64{1} << 31;

// The completion of a WQE that the program has built has this opcode.
inline constexpr auto kRawWqeVerb = static_cast<ibv_wc_opcode>(MLX5DV_WC_RAW_WQE);

// An ibv_ah with its WQE segment ready to copy.
struct AddressHandle : ibv_ah {
  mlx5_wqe_av vector;
};

// The way that a send WQE of so many bytes takes in its queue.
constexpr Cursor send_distance(u32 bytes) {
  return kOneRequest + (bytes + kBlockBytes - 1) / kBlockBytes;
}

constexpr u32 inline_segment_bytes(u64 payload) {
  return payload == 0 ? 0 : align_up(payload + kInlineHeaderBytes, kSegmentBytes);
}

// Up to 32 bytes take two overlapping moves, which is less than a call to memcpy.
UHCA_INLINE void copy_bytes(u8* to, const u8* from, size_t size) {
  const auto copy_ends = [&]<size_t Width>() __attribute__((always_inline)) {
    std::memcpy(to, from, Width);
    std::memcpy(to + size - Width, from + size - Width, Width);
  };
  if (size - 8 <= 8) {
    copy_ends.operator()<8>();
  } else if (size > 32) {
    std::memcpy(to, from, size);
  } else if (size > 16) {
    copy_ends.operator()<16>();
  } else if (size >= 4) {
    copy_ends.operator()<4>();
  } else if (size >= 2) {
    copy_ends.operator()<2>();
  } else if (size == 1) {
    *to = *from;
  }
}

// In one store, so that a load of any part of it, or of the whole, need not wait for the cache.
UHCA_INLINE void write_wire_segment(u8* segment, u64 first, u64 second) {
  using Words [[gnu::vector_size(kSegmentBytes), gnu::aligned(1), gnu::may_alias]] = u64;
  *reinterpret_cast<Words*>(segment) = Words{first, second};
}

UHCA_INLINE void write_segment(u8* segment, u64 first, u64 second) {
  write_wire_segment(segment, big_endian(first), big_endian(second));
}

// Inline data of 1 to kMostShortInline bytes is written with no call.
inline constexpr u32 kMostShortInline = 32;

// Returns the size of the segment, which must not wrap around the ring.
UHCA_INLINE u32 write_short_inline(u8* segment, const u8* data, u64 length) {
  constexpr u32 kRoom = kSegmentBytes - kInlineHeaderBytes;
  if (length - 1 >= kMostShortInline) __builtin_unreachable();
  const u32 header = big_endian<u32>(length | MLX5_INLINE_SEG);
  // A payload of about a word is shifted into place, so that its segment too is one store.
  if (length >= sizeof(u64) && length <= kRoom) [[likely]] {
    const u64 rest = load_be<u64>(data + length - sizeof(u64)) << 8 * (kRoom - length);
    write_wire_segment(segment, join_words(header, big_endian(load_be<u32>(data))),
                       big_endian(rest));
    return kSegmentBytes;
  }
  std::memcpy(segment, &header, sizeof header);
  copy_bytes(segment + kInlineHeaderBytes, data, length);
  return align_up(kInlineHeaderBytes + length, kSegmentBytes);
}

UHCA_INLINE void write_data_segment(u8* segment, u32 length, u32 lkey, u64 address) {
  write_segment(segment, u64{length} << 32 | lkey, address);
}

UHCA_INLINE void write_remote_segment(u8* segment, u64 address, u32 rkey) {
  write_wire_segment(segment, big_endian(address), join_words(big_endian(rkey), 0));
}

UHCA_INLINE void write_atomic_segment(u8* segment, u64 swap_or_add, u64 compare) {
  write_segment(segment, swap_or_add, compare);
}

UHCA_INLINE void write_xrc_segment(u8* segment, u32 srq) {
  write_segment(segment, u64{srq} << 32, 0);
}

// The key is a DC target's, or has a Q_Key in its high half.
UHCA_INLINE void write_dynamic_segment(u8* segment, const ibv_ah* ah, u32 target, u64 key) {
  const u8* vector = bytes_of(static_cast<const AddressHandle*>(ah)->vector).data();
  const u64 number = (target & 0xffffff) | MLX5_EXTENDED_UD_AV;
  write_segment(segment, key,
                number << 32 | load_be<u32>(vector + offsetof(mlx5_wqe_av, stat_rate_sl)));
  std::memcpy(segment + kSegmentBytes, vector + kSegmentBytes, sizeof(mlx5_wqe_av) - kSegmentBytes);
}

UHCA_INLINE void write_datagram_segment(u8* segment, const ibv_ah* ah, u32 qp, u32 qkey) {
  write_dynamic_segment(segment, ah, qp, u64{qkey} << 32);
}

// One send WQE in the making. Its first block is contiguous; the rest may wrap around the ring.
class WqeWriter {
 public:
  UHCA_INLINE WqeWriter(u8* ring, u32 byte_mask, Cursor at, u32 header_bytes)
      : ring_(ring),
        byte_mask_(byte_mask),
        start_(at * kBlockBytes & byte_mask),
        size_(header_bytes) {}

  UHCA_INLINE u8* first_block() const { return ring_ + start_; }
  UHCA_INLINE u8* at(u32 offset) const { return ring_ + ((start_ + offset) & byte_mask_); }
  UHCA_INLINE u32 size() const { return size_; }

  // To the device, a length of zero would mean 2 GiB.
  UHCA_INLINE void add_pointer(u32 length, u32 lkey, u64 address) {
    if (length == 0) [[unlikely]]
      return;
    write_data_segment(at(size_), length, lkey, address);
    size_ += kSegmentBytes;
  }

  // `offset` counts from the start of the inline data, and close_inline() takes the total.
  UHCA_INLINE void copy_inline(u32 offset, const void* data, u32 length) const {
    const u32 to = (start_ + size_ + kInlineHeaderBytes + offset) & byte_mask_;
    if (to + length <= byte_mask_ + 1) [[likely]] {
      copy_bytes(ring_ + to, static_cast<const u8*>(data), length);
    } else {
      copy_around(ring_, byte_mask_ + 1, to, static_cast<const u8*>(data), length);
    }
  }

  UHCA_INLINE void close_inline(u32 total) {
    if (total == 0) [[unlikely]]
      return;
    store_be<u32>(at(size_), total | MLX5_INLINE_SEG);
    size_ += inline_segment_bytes(total);
  }

 private:
  [[gnu::noinline]] static void copy_around(u8* ring, u32 ring_bytes, u32 to, const u8* data,
                                            u32 length) {
    const u32 first = ring_bytes - to;
    std::memcpy(ring + to, data, first);
    std::memcpy(ring, data + first, length - first);
  }

  u8* ring_ = nullptr;
  u32 byte_mask_ = 0;
  u32 start_ = 0;
  u32 size_ = 0;
};

// A UMR WQE changes a memory key. These write all of it but the control segment.
u8 key_rights(unsigned access);
void write_umr_segments(const WqeWriter& wqe, const mlx5_wqe_umr_ctrl_seg& control,
                        const mlx5_wqe_mkey_context_seg& key);

struct WindowChange {
  ibv_mw_type type = IBV_MW_TYPE_2;
  u32 new_key = 0;
  const ibv_mw_bind_info* binding = nullptr;  // null, or a length of zero, frees the key
};

constexpr u32 window_wqe_bytes(const ibv_mw_bind_info* binding) {
  return binding != nullptr && binding->length != 0 ? kBindBytes : kInvalidateBytes;
}

void write_window_change(WqeWriter wqe, const WindowChange& change, u32 qp_number);

// Why the driver cannot post this bind, or null. The device checks the rest.
const char* bind_fault(const ibv_mw* window, const ibv_mw_bind_info& binding);

}  // namespace uhca::verbs
