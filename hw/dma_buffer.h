// Memory that the bus allocated, and how commands describe it to firmware.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>

#include "base/byte_order.h"
#include "hw/bus.h"

namespace uhca::hw {

class DmaBuffer {
 public:
  static Result<DmaBuffer> allocate(Bus& bus, size_t size) {
    return DmaBuffer(bus, TRY(bus.allocate(size)));
  }

  DmaBuffer() = default;
  DmaBuffer(DmaBuffer&& other) noexcept
      : bus_(std::exchange(other.bus_, nullptr)), range_(std::exchange(other.range_, {})) {}
  DmaBuffer& operator=(DmaBuffer&& other) noexcept {
    std::swap(bus_, other.bus_);
    std::swap(range_, other.range_);
    return *this;
  }
  ~DmaBuffer() {
    if (bus_ != nullptr) bus_->free(range_);
  }

  explicit operator bool() const { return bus_ != nullptr; }
  u8* data() const { return range_.host; }
  size_t size() const { return range_.size; }
  Iova iova() const { return range_.iova; }
  Bytes bytes() const { return {range_.host, range_.size}; }

  // The largest pages that the bus's alignment lets a queue's context use, counted from 4 KiB.
  u32 log_page_size() const {
    return std::clamp<u32>(std::bit_width(range_.size - 1), 12, 21) - 12;
  }
  u64 page_size() const { return kPageSize << log_page_size(); }

 private:
  DmaBuffer(Bus& bus, const DmaRange& range) : bus_(&bus), range_(range) {}

  Bus* bus_ = nullptr;
  DmaRange range_;
};

inline size_t page_list_bytes(const DmaBuffer& ring) {
  return align_up(ring.size(), ring.page_size()) / ring.page_size() * sizeof(u64);
}

inline void write_page_list(Bytes list, const DmaBuffer& ring) {
  for (size_t i = 0; i < list.size() / sizeof(u64); ++i) {
    store_be<u64>(&list[i * sizeof(u64)], raw(ring.iova() + i * ring.page_size()));
  }
}

}  // namespace uhca::hw
