#include "verbs/ring.h"

#include <cstring>

namespace uhca::verbs {

Result<Ring> Ring::allocate(hw::Bus& bus, size_t bytes, RingKind kind, RingAllocator* allocator) {
  bytes = align_up(bytes, kPageSize);
  Ring ring;
  void* theirs = allocator != nullptr ? TRY(allocator->allocate(bytes, kind)) : nullptr;
  if (theirs == nullptr) {
    ring.ours_ = TRY(hw::DmaBuffer::allocate(bus, bytes));
    ring.data_ = ring.ours_.data();
    ring.pages_ = ring.ours_.pages();
    return ring;
  }
  ring.theirs_ = {theirs, {allocator, kind}};
  if (reinterpret_cast<u64>(theirs) % kPageSize != 0) {
    return fail(EINVAL, "the parent domain's allocator ignored the alignment of {}", kPageSize);
  }
  ring.data_ = static_cast<u8*>(std::memset(theirs, 0, bytes));
  ring.mapping_ = TRY(Mapping::create(bus, {.address = theirs, .length = bytes, .writable = true}));
  ring.pages_ = PageRun::covering(ring.mapping_.iova(), bytes, 12);
  return ring;
}

Result<RecordPool::Record> RecordPool::take() {
  constexpr size_t kRecordBytes = 64;
  const std::lock_guard lock(mutex_);
  if (free_.empty()) {
    const hw::DmaBuffer& page = pages_.emplace_back(TRY(hw::DmaBuffer::allocate(bus_, kPageSize)));
    // With room for every record, giving one back cannot fail.
    free_.reserve(std::bit_ceil(pages_.size()) * kPageSize / kRecordBytes);
    for (size_t offset = kPageSize; offset != 0;) {
      offset -= kRecordBytes;
      free_.push_back({page.data() + offset, page.iova() + offset});
    }
  }
  const Place place = free_.back();
  free_.pop_back();
  std::memset(place.host, 0, kRecordBytes);
  return Record{{this, place}};
}

void RecordPool::Place::operator()(RecordPool* pool) const {
  const std::lock_guard lock(pool->mutex_);
  pool->free_.push_back(*this);
}

}  // namespace uhca::verbs
