// Memory keys: the check of key, PD, bounds and rights, and the cache of what passed it.
#pragma once

#include "model/memory/dma.h"

namespace uhca::model {

// A key's page may be read, or written, only while its entry has this bit. The driver clears them
// for a page that it has not made present.
inline constexpr u64 kPageReadable = 1 << 0;
inline constexpr u64 kPageWritable = 1 << 1;

// On whose behalf memory is accessed.
struct Accessor {
  const AdapterState* adapter = nullptr;
  const Qp* qp = nullptr;
  u32 pd = 0;
  Right right = Right::kLocalRead;
};

// Which entries of an indirect key have the keys beneath them checked. A check of all at each step
// through a message would take quadratic time.
enum class Entries : u8 { kAll, kFirst };

// Checks a key against a range, with the keys beneath an indirect one, and resolves nothing.
Step check_key(Worker& worker, const Accessor& accessor, u32 key, u64 address, u64 length);

Step resolve_uncached(Worker& worker, const Accessor& accessor, u32 key, u64 address, u64 length,
                      Extent& extent, Entries entries);

inline u64 translation_tag(u32 adapter, u32 key) { return u64{adapter} << 32 | key; }

inline Translation& translation_for(Worker& worker, u32 adapter, u32 key) {
  return worker.translations[((key >> 8) + adapter * 37) % worker.translations.size()];
}

// Returns the cache's entry if it allows the access and holds all of the range, and otherwise null.
inline const Translation* cached_translation(Worker& worker, u64 generation, u32 adapter, u32 pd,
                                             Right right, u32 key, u64 address, u64 length) {
  const Translation& cached = translation_for(worker, adapter, key);
  const u64 offset = address - cached.start;
  const bool hit = cached.tag == translation_tag(adapter, key) && cached.generation == generation &&
                   cached.pd == pd && (cached.rights & raw(right)) != 0 &&
                   offset < cached.extent.length && length <= cached.extent.length - offset;
  return hit ? &cached : nullptr;
}

// Checks the whole range, and yields as much of its start as is contiguous. `length` is not zero.
inline Step resolve(Worker& worker, const Accessor& accessor, u32 key, u64 address, u64 length,
                    Extent& extent, Entries entries = Entries::kAll) {
  const Translation* cached = cached_translation(
      worker, worker.fabric().generation.load(std::memory_order_acquire), accessor.adapter->index,
      accessor.pd, accessor.right, key, address, length);
  if (cached == nullptr) [[unlikely]]
    return resolve_uncached(worker, accessor, key, address, length, extent, entries);
  extent = cached->extent;
  extent.address += address - cached->start;
  extent.length = length;
  return Step::kDone;
}

}  // namespace uhca::model
