// Memory regions and memory windows. To the device, both are memory keys.
#pragma once

#include "verbs/domain.h"
#include "verbs/keys/device_memory.h"
#include "verbs/paging.h"

namespace uhca::verbs {

// `access` is a set of ibv_access_flags. The key serves as lkey and as rkey.
class Mr {
 public:
  // Work requests address the memory from `start` on, which is usually its own address.
  // With IBV_ACCESS_ON_DEMAND, SIZE_MAX bytes from null on stand for all of the process's memory.
  static Result<std::unique_ptr<Mr>> create(Pd& pd, Bytes memory, u64 start, u32 access);
  // Addressed by buffer.data(). The buffer must outlive the region.
  static Result<std::unique_ptr<Mr>> create(Pd& pd, const hw::DmaBuffer& buffer, u32 access);
  // Addressed from zero.
  static Result<std::unique_ptr<Mr>> create(Pd& pd, DeviceMemory& memory, u64 offset, u64 length,
                                            u32 access);
  ~Mr() { (void)destroy(); }
  Result<> destroy();

  u32 key() const { return key_; }

  // Keeps the key. False if only a new region can have these rights.
  Result<bool> change(Pd& pd, u32 access);

 private:
  struct Extent;
  explicit Mr(Pd& pd) : pd_(&pd) {}
  static Result<std::unique_ptr<Mr>> create_paged(Pd& pd, Bytes memory, u64 start, u32 access);
  Result<> create_key(const Extent& extent, u32 access);
  void publish();

  Use<Pd> pd_;
  Use<DeviceMemory> device_memory_;
  Mapping mapping_;
  FollowedRange followed_;
  FirmwareObject object_;
  u32 key_ = 0;
  u32 access_ = 0;
  u64 start_ = 0;
  u64 length_ = 0;
};

// Unbound until a UMR WQE points it at a region.
class Mw {
 public:
  static Result<std::unique_ptr<Mw>> create(Pd& pd, ibv_mw_type type);
  Result<> destroy() { return object_.destroy(); }

  u32 first_key() const { return key_; }

 private:
  explicit Mw(Pd& pd) : pd_(&pd) {}

  Use<Pd> pd_;
  FirmwareObject object_;
  u32 key_ = 0;
};

}  // namespace uhca::verbs
