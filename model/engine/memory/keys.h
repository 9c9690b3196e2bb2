// Memory keys: the check of key, PD, bounds and rights, and the cache of what passed it.
#pragma once

#include "model/engine/memory/dma.h"

namespace uhca::model {

// On whose behalf memory is accessed.
struct Accessor {
  const AdapterState* adapter = nullptr;
  const Qp* qp = nullptr;
  u32 pd = 0;
  Right right = Right::kLocalRead;
};

// Checks a key against a range and resolves nothing.
Step check_key(Worker& worker, const Accessor& accessor, u32 key, u64 address, u64 length);

Step resolve_uncached(Worker& worker, const Accessor& accessor, u32 key, u64 address, u64 length,
                      Extent& extent);

inline u64 translation_tag(const AdapterState& adapter, u32 key) {
  return u64{adapter.index} << 32 | key;
}

inline Translation& translation_for(Worker& worker, const AdapterState& adapter, u32 key) {
  return worker.translations[((key >> 8) + adapter.index * 29) % worker.translations.size()];
}

// Checks the whole range, and yields as much of its start as is contiguous. `length` is not zero.
inline Step resolve(Worker& worker, const Accessor& accessor, u32 key, u64 address, u64 length,
                    Extent& extent) {
  const Translation& cached = translation_for(worker, *accessor.adapter, key);
  const u64 offset = address - cached.start;
  if (cached.tag == translation_tag(*accessor.adapter, key) &&
      cached.generation == worker.fabric().generation.load(std::memory_order_acquire) &&
      cached.pd == accessor.pd && (cached.rights & raw(accessor.right)) != 0 &&
      offset < cached.extent.length && length <= cached.extent.length - offset) [[likely]] {
    extent = {cached.extent.address + offset, length, cached.extent.reach, cached.extent.window};
    return Step::kDone;
  }
  return resolve_uncached(worker, accessor, key, address, length, extent);
}

}  // namespace uhca::model
