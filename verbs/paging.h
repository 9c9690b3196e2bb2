// Regions that are paged on demand: their hold on the bus, and advice about their pages.
#pragma once

#include <infiniband/verbs.h>

#include <map>
#include <memory>
#include <mutex>

#include "hw/bus.h"

namespace uhca::verbs {

// Adds on-demand paging to a device's attributes, if the bus has it.
void describe_paging(const hw::Bus& bus, ibv_device_attr_ex& device);

// While this lives, the device reaches whatever the process has mapped at a range of addresses.
class FollowedRange {
 public:
  static Result<FollowedRange> create(hw::Bus& bus, Bytes addresses) {
    FollowedRange range;
    range.iova_ = TRY(bus.follow(addresses));
    range.bus_ = {&bus, {addresses}};
    return range;
  }

  explicit operator bool() const { return bus_ != nullptr; }
  Iova iova() const { return iova_; }
  Bytes addresses() const { return bus_.get_deleter().addresses; }

 private:
  struct Unfollow {
    Bytes addresses;
    void operator()(hw::Bus* bus) const { bus->unfollow(addresses); }
  };

  std::unique_ptr<hw::Bus, Unfollow> bus_;
  Iova iova_{};
};

// A context's regions that are paged on demand, by their keys.
class PagedRegions {
 public:
  struct Region {
    u32 pd = 0;
    u64 start = 0;  // Work requests give the first of the addresses this one.
    Bytes addresses;
    bool writable = false;
  };

  void set(u32 key, const Region& region);
  void remove(u32 key);

  // Serves ibv_advise_mr, with Linux's errors.
  Result<> advise(u32 pd, u32 advice, u32 flags, std::span<const ibv_sge> ranges);

 private:
  Result<Region> find(u32 pd, u32 key, bool write);

  std::mutex mutex_;
  std::map<u32, Region> regions_;
};

}  // namespace uhca::verbs
