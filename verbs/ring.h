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
    return Mapping(bus, TRY(bus.map(request)));
  }

  Mapping() = default;
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bus_, other.bus_);
    std::swap(iova_, other.iova_);
    return *this;
  }
  ~Mapping() {
    if (bus_ != nullptr) bus_->unmap(iova_);
  }

  Iova iova() const { return iova_; }

 private:
  Mapping(hw::Bus& bus, Iova iova) : bus_(&bus), iova_(iova) {}

  hw::Bus* bus_ = nullptr;
  Iova iova_{};
};

// A contiguous run of the device's addresses, as a command lists it.
struct PageRun {
  Iova first{};
  u64 count = 0;
  u32 log_bytes = 12;

  static PageRun covering(Iova start, u64 length, u32 log_bytes);

  size_t list_bytes() const { return count * sizeof(u64); }
  u32 log_pages() const { return log_bytes - 12; }  // queue contexts count from 4 KiB
  void write(Bytes list) const;
};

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
    u8* host = nullptr;
    Iova iova{};
  };

 public:
  class Record {
   public:
    Record() = default;
    Record(Record&& other) noexcept { *this = std::move(other); }
    Record& operator=(Record&& other) noexcept {
      std::swap(pool_, other.pool_);
      std::swap(place_, other.place_);
      return *this;
    }
    ~Record();

    template <class T>
    T* as() const {
      return reinterpret_cast<T*>(place_.host);
    }
    Iova iova() const { return place_.iova; }

   private:
    friend RecordPool;
    RecordPool* pool_ = nullptr;
    Place place_;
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
