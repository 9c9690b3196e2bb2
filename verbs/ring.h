// The memory of queues: rings, and doorbell records.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "hw/dma_buffer.h"

namespace uhca::verbs {

// The application's own memory, within the device's reach for as long as this lives.
class Mapping {
 public:
  static Result<Mapping> create(hw::Bus& bus, const hw::DmaRequest& request) {
    Mapping mapping;
    mapping.bus_ = {&bus, {TRY(bus.map(request))}};
    return mapping;
  }

  Iova iova() const { return bus_.get_deleter().iova; }

 private:
  struct Unmap {
    Iova iova;
    void operator()(hw::Bus* bus) const { bus->unmap(iova); }
  };

  std::unique_ptr<hw::Bus, Unmap> bus_;
};

using hw::PageRun;

enum class RingKind : u8 { kQp = 1, kSrq = 4, kCq = 5 };  // as in MLX5DV_RES_TYPE_*

// A parent domain's allocator.
class RingAllocator {
 public:
  // Page-aligned memory, or null to leave the choice to the driver.
  virtual Result<void*> allocate(size_t bytes, RingKind kind) = 0;
  virtual void free(void* memory, RingKind kind) = 0;

 protected:
  ~RingAllocator() = default;
};

// What a parent domain changes about the queues that are made in it.
struct QueuePolicy {
  bool exclusive = false;  // one thread at a time
  RingAllocator* allocator = nullptr;
};

// Zeroed.
class Ring {
 public:
  static Result<Ring> allocate(hw::Bus& bus, size_t bytes, RingKind kind, RingAllocator* allocator);

  u8* data() const { return data_; }
  const PageRun& pages() const { return pages_; }

 private:
  struct GiveBack {
    RingAllocator* allocator;
    RingKind kind;
    void operator()(void* memory) const { allocator->free(memory, kind); }
  };

  u8* data_ = nullptr;
  PageRun pages_;
  hw::DmaBuffer ours_;
  std::unique_ptr<void, GiveBack> theirs_{nullptr, {}};
  Mapping mapping_;
};

// Doorbell records, a cache line each so that queues in different threads share none.
class RecordPool {
  struct Place {
    u8* host;
    Iova iova;
    void operator()(RecordPool* pool) const;  // This gives the place back to the pool.
  };

 public:
  struct Record {
    template <class T>
    T* as() const {
      return reinterpret_cast<T*>(pool.get_deleter().host);
    }
    Iova iova() const { return pool.get_deleter().iova; }

    std::unique_ptr<RecordPool, Place> pool;
  };

  explicit RecordPool(hw::Bus& bus) : bus_(bus) {}

  Result<Record> take();  // zeroed

 private:
  hw::Bus& bus_;
  std::mutex mutex_;
  std::vector<hw::DmaBuffer> pages_;
  std::vector<Place> free_;
};

}  // namespace uhca::verbs
