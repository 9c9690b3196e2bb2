// Gather and scatter lists, and the copy from one to another.
#pragma once

#include <infiniband/mlx5dv.h>

#include <algorithm>

#include "model/memory/keys.h"

namespace uhca::model {

// Either a list of keyed segments or, with no segments, plain bytes of this process.
struct Buffer {
  const mlx5_wqe_data_seg* segments = nullptr;
  u8* bytes = nullptr;
  u32 count = 0;
  u16 header = 0;         // This many plain bytes come before the segments.
  bool followed = false;  // check_buffer() has met memory that may not be mapped.
  Accessor accessor;

  static Buffer of(const u8* bytes) { return {.bytes = const_cast<u8*>(bytes)}; }
};

inline u32 segment_size(const mlx5_wqe_data_seg& segment) { return big_endian(segment.byte_count); }

inline Step listed_extent(Worker& worker, const Buffer& buffer, u64 offset, u64 size,
                          Extent& extent) {
  if (offset < buffer.header) [[unlikely]] {
    extent = local_extent(buffer.bytes + offset, std::min(buffer.header - offset, size));
    return Step::kDone;
  }
  offset -= buffer.header;
  for (const mlx5_wqe_data_seg& segment : std::span(buffer.segments, buffer.count)) {
    const u32 length = segment_size(segment);
    if (offset < length) {
      return resolve(worker, buffer.accessor, big_endian(segment.lkey),
                     big_endian(u64{segment.addr}) + offset, std::min(length - offset, size),
                     extent, offset == 0 ? Entries::kAll : Entries::kFirst);
    }
    offset -= length;
  }
  return worker.refuse({.cause = Cause::kMalformedWqe, .right = buffer.accessor.right});
}

// Finds the contiguous memory at `offset`, of at most `size` bytes.
UHCA_INLINE Step extent_of(Worker& worker, const Buffer& buffer, u64 offset, u64 size,
                           Extent& extent) {
  if (buffer.segments != nullptr) return listed_extent(worker, buffer, offset, size, extent);
  extent = local_extent(buffer.bytes + offset, size);
  return Step::kDone;
}

// After a refusal, the fault's right says whether `to` or `from` was to blame.
inline Step transfer(Worker& worker, const Buffer& to, u64 to_offset, const Buffer& from,
                     u64 from_offset, u64 size) {
  while (size != 0) {
    Extent source;
    Extent target;
    STEP(extent_of(worker, from, from_offset, size, source));
    STEP(extent_of(worker, to, to_offset, source.length, target));
    STEP(copy_extent(worker, target, source, target.length));
    to_offset += target.length;
    from_offset += target.length;
    size -= target.length;
  }
  return Step::kDone;
}

// Checks the keys of the first `size` bytes, and moves nothing. If those bytes are one piece that
// this process can reach, the buffer then points straight at them, for as long as the lease lasts.
inline Step check_buffer(Worker& worker, Buffer& buffer, u64 size) {
  for (u64 offset = 0; offset < size;) {
    Extent extent;
    STEP(extent_of(worker, buffer, offset, size - offset, extent));
    if (extent.length == size && extent.reach <= Reach::kPrivate) {
      buffer.segments = nullptr;
      buffer.bytes = extent.address;
    }
    buffer.followed |= extent.reach == Reach::kFollowed;
    offset += extent.length;
  }
  return Step::kDone;
}

}  // namespace uhca::model
