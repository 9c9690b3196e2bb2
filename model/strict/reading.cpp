#include "model/strict/reading.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace uhca::model {
namespace {

using Outcome = Reading::Outcome;

// `take(extent)` returns false if it can do nothing with the memory.
template <class Take>
Outcome walk_extents(Worker& worker, const Accessor& accessor,
                     std::span<const mlx5_wqe_data_seg> segments, Take take) {
  for (const mlx5_wqe_data_seg& segment : segments) {
    const u32 key = big_endian(segment.lkey);
    const u64 size = key != kNullKey && key != kDumpFillKey ? segment_size(segment) : 0;
    Extent extent;
    for (u64 done = 0; done < size; done += extent.length) {
      const u64 address = big_endian(u64{segment.addr}) + done;
      if (resolve(worker, accessor, key, address, size - done, extent, Entries::kFirst) !=
          Step::kDone)
        return worker.fault.cause == Cause::kNoRight ? Outcome::kNoRight : Outcome::kUnknown;
      if (extent.reach == Reach::kNowhere) return Outcome::kUnmapped;
      if (extent.length == 0 || !take(extent)) return Outcome::kUnknown;
    }
  }
  return Outcome::kPresent;
}

}  // namespace

Outcome probe(Worker& worker, const Accessor& accessor,
              std::span<const mlx5_wqe_data_seg> segments) {
  return walk_extents(worker, accessor, segments, [](const Extent&) { return true; });
}

// The digest does not depend on how the memory divides into extents, which a fork changes.
Reading digest(Worker& worker, const Accessor& accessor,
               std::span<const mlx5_wqe_data_seg> segments) {
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_64bits_reset(&state);
  const Outcome outcome = walk_extents(worker, accessor, segments, [&](const Extent& extent) {
    return extent.reach <= Reach::kPrivate &&
           XXH3_64bits_update(&state, extent.address, extent.length) == XXH_OK;
  });
  return {outcome, XXH3_64bits_digest(&state)};
}

}  // namespace uhca::model
