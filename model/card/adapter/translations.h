// The adapter's store of page lists, and the rings that are described by them.
#pragma once

#include <unordered_map>

#include "base/range_allocator.h"
#include "model/card/adapter/number_pool.h"
#include "model/transport/privileged/core.h"

namespace uhca::model {

class Translations {
 public:
  explicit Translations(Core& core) : core_(core) { space_.release(0, kTranslationOctwords); }

  // Returns the first octword of a zeroed list.
  Result<u32> allocate(u32 octwords);
  void release(u32 list);
  Bytes bytes(u32 list);
  // Numbers a new object, or else releases the list that was made for it.
  Result<u32> take_number(NumberPool& pool, const char* kind, u32 list) {
    if (const auto number = pool.take()) return *number;
    release(list);
    return fail(ENOMEM, "all {} {} are in use", pool.end(), kind);
  }

  // Both check that the device can reach the memory.
  Result<Ring> make_ring(const PageList& pages, u64 size);
  Result<Record> make_record(Iova iova);

 private:
  // Returns where a range of IOVAs lies in the arena, or null if it is not all in one place there.
  Result<ArenaAddress> locate(Iova iova, u64 size);

  Core& core_;
  RangeAllocator space_;
  std::unordered_map<u32, u32> sizes_;
};

// Returns an object in shared memory to the state in which the arena starts.
template <class Object>
void wipe(Object& object) {
  std::memset(static_cast<void*>(&object), 0, sizeof object);
}

}  // namespace uhca::model
