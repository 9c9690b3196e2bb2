// What the verbs offer, from what the device reports.
#pragma once

#include <infiniband/verbs.h>

#include "hw/device_info.h"

namespace uhca::verbs {

struct Capabilities {
  explicit Capabilities(const hw::DeviceInfo& info);

  ibv_device_attr_ex device{};
  u32 max_send_blocks = 0;
  u32 max_send_wqe_bytes = 0;
  u32 max_receive_wqe_bytes = 0;
  u32 gid_table_size = 0;
  u8 log_max_message = 0;
  u16 static_rates = 0;
  bool scatter_to_cqe = false;
  bool relaxed_writes = false;
  bool relaxed_reads = false;
  bool edits_atomic_right = false;  // of a live key
  bool blocks_own_multicast = false;
  bool steers_frames = false;
  bool copies_frames = false;  // A rule can deliver a frame and also pass it on.
  bool frame_checksums = false;
  u8 frame_header_bytes = 0;  // So many of a frame's first bytes must be in its WQE.
  u32 null_key = 0;           // zero if the device has none
  u64 device_memory_start = 0;
  u32 device_memory_span = 0;
  u32 log_max_device_memory_alignment = 0;
};

}  // namespace uhca::verbs
