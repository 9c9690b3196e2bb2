// Memory that the bus allocated, and how commands describe it to firmware.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>

#include "base/byte_order.h"
#include "hw/bus.h"

namespace uhca::hw {

// A contiguous run of the device's addresses, as a command lists it.
struct PageRun {
  Iova first{};
  u64 count = 0;
  u32 log_bytes = 12;

  static PageRun covering(Iova start, u64 length, u32 log_bytes) {
    const u64 first = align_down(raw(start), u64{1} << log_bytes);
    return {Iova{first}, ((raw(start) + length - 1 - first) >> log_bytes) + 1, log_bytes};
  }

  size_t list_bytes() const { return count * sizeof(u64); }
  u32 log_pages() const { return log_bytes - 12; }  // A queue's context counts from 4 KiB.
  void write(Bytes list) const {
    for (u64 i = 0; i < count; ++i)
      store_be<u64>(&list[i * sizeof(u64)], raw(first + (i << log_bytes)));
  }
};

class DmaBuffer {
 public:
  static Result<DmaBuffer> allocate(Bus& bus, size_t size) {
    DmaBuffer buffer;
    buffer.bus_ = {&bus, {TRY(bus.allocate(size))}};
    return buffer;
  }

  explicit operator bool() const { return bus_ != nullptr; }
  u8* data() const { return bus_.get_deleter().host; }
  size_t size() const { return bus_.get_deleter().size; }
  Iova iova() const { return bus_.get_deleter().iova; }
  Bytes bytes() const { return {data(), size()}; }

  // Gives the largest pages that the bus's alignment lets a queue's context use.
  PageRun pages() const {
    return PageRun::covering(iova(), size(), std::clamp<u32>(std::bit_width(size() - 1), 12, 21));
  }

 private:
  struct Free : DmaRange {
    void operator()(Bus* bus) const { bus->free(*this); }
  };

  std::unique_ptr<Bus, Free> bus_;
};

}  // namespace uhca::hw
