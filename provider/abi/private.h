// The structures that libibverbs shares with its providers but does not install. These are the
// same in rdma-core 44 to 65; what differs between releases is in layout.h.
#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include <array>

#include "base/types.h"

namespace uhca::provider::abi {

// The start of verbs_sysfs_dev.
struct SysfsDevice {
  std::array<void*, 2> list_entry;
  void* provider_data;
  const void* match;
  unsigned flags;
  std::array<char, IBV_SYSFS_NAME_MAX> sysfs_name;
  dev_t character_device;
  std::array<char, IBV_SYSFS_NAME_MAX> ibdev_name;
  std::array<char, IBV_SYSFS_PATH_MAX> ibdev_path;
};

struct DeviceOps;

// verbs_device
struct Device : ibv_device {
  const DeviceOps* ops;
  int references;
  std::array<void*, 2> list_entry;
  SysfsDevice* sysfs;
  u64 core_support;
};

// Without this, libibverbs strips IBV_ACCESS_RELAXED_ORDERING.
inline constexpr u64 kOptionalAccessFlags = 1 << 0;

// verbs_device_ops. A context is returned by the start of its release's verbs_context.
struct DeviceOps {
  const char* name;
  u32 min_kernel_abi;
  u32 max_kernel_abi;
  const void* match_table;
  const void* static_providers;
  bool (*match_device)(SysfsDevice*);
  void* (*alloc_context)(ibv_device*, int cmd_fd, void* private_data);
  void* (*import_context)(ibv_device*, int cmd_fd);
  Device* (*alloc_device)(SysfsDevice*);
  void (*uninit_device)(Device*);
};

// verbs_mr
struct Mr : ibv_mr {
  enum class Type : int { kOrdinary = 0, kNull = 1 } type;
  int access;
};

// verbs_qp. ibv_qp_ex grows at its end, which moves the mask that follows it.
struct Qp : ibv_qp_ex {
  static constexpr u32 kExtended = 1 << 1;
  std::array<u32, 16> tail;
};

// The start of ibv_mr_init_attr, from release 59.
struct MrInitAttr {
  static constexpr u64 kHasIova = 1 << 0;
  static constexpr u64 kHasAddress = 1 << 1;
  size_t length;
  int access;
  u64 comp_mask;
  u64 iova;
  void* address;
};

}  // namespace uhca::provider::abi
