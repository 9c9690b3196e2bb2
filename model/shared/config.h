// The device's objects as firmware describes them to the engine: mlx5's contexts, decoded.
#pragma once

#include "base/types.h"
#include "model/shared/infiniband.h"

namespace uhca::model {

// The most that an adapter can hold. Firmware may advertise less.
inline constexpr u32 kLogMaxQps = 16;
inline constexpr u32 kLogMaxCqs = 16;
inline constexpr u32 kLogMaxSrqs = 16;
inline constexpr u32 kLogMaxKeys = 20;
inline constexpr u32 kMaxUars = 4096;
inline constexpr u32 kMaxPorts = 2;
inline constexpr u32 kRoceAddresses = 64;  // An Ethernet port's GID table has so many entries.
inline constexpr u32 kLogMaxMessage = 30;
inline constexpr u32 kLogMaxReadsInFlight = 4;
inline constexpr u32 kMaxSendWqeBytes = 1024;
inline constexpr u32 kMaxReceiveWqeBytes = 512;

// BAR 0 holds the init segment and the clock, then UAR n at page n, then the device memory.
inline constexpr u32 kFirstUar = 16;
inline constexpr u64 kClockOffset = 0x1000;  // The high word comes first.
inline constexpr u32 kClockKhz = 1'000'000;
inline constexpr u64 kDeviceMemoryOffset = u64{kMaxUars} * kPageSize;
inline constexpr u64 kDeviceMemoryBytes = u64{128} * 1024;
inline constexpr u64 kBarBytes = 2 * kDeviceMemoryOffset;

inline constexpr u32 kReservedLkey =
    0x100;                                  // Its addresses are IOVAs. It also ends a scatter list.
inline constexpr u32 kNullKey = 0x200;      // Reads give zeros, and writes are discarded.
inline constexpr u32 kDumpFillKey = 0x300;  // This one acts as kNullKey does.

struct PageList {
  std::span<const u64> pages;
  u8 log_page_size = 12;
  u32 offset = 0;  // A ring starts at this byte of the first page.
};

struct CqConfig {
  u8 log_size = 0;
  u8 log_stride = 6;  // 6 or 7
  bool ignore_overrun = false;
  u32 uar = 0;
  Iova doorbell_record{};
};

// An event waits for `count` completions or `period_us`, whichever is first. Zero turns it off.
struct CqModeration {
  u16 count = 0;
  u16 period_us = 0;
};

struct SrqConfig {
  u8 log_size = 0;
  u8 log_stride = 5;  // This counts a WQE's bytes, with its next segment.
  bool xrc = false;
  bool cyclic = false;  // The WQEs are used in the order of the ring, whatever their links say.
  u32 pd = 0;
  u32 xrcd = 0;  // XRC only, as are the next two
  CqNumber cq{};
  u32 user_index = 0;
  Iova doorbell_record{};
};

// The values are those of the QP context. A raw QP is an Ethernet function's SQ, or its RQ.
enum class Service : u8 {
  kRc = 0,
  kUc = 1,
  kUd = 2,
  kXrc = 3,
  kDci = 5,
  kDct = 6,
  kSmi = 7,
  kGsi = 8,
  kRaw = 9,
  kUmr = 12
};
// The special QPs are QP0 and QP1, whose messages always go as packets.
constexpr bool is_special(Service service) {
  return service == Service::kSmi || service == Service::kGsi;
}
constexpr bool runs_in_daemon(Service service) {
  return service >= Service::kSmi && service <= Service::kRaw;
}

enum class QpState : u8 {
  kReset = 0,
  kInit = 1,
  kRtr = 2,
  kRts = 3,
  kSqError = 4,
  kSqDrained = 5,  // The engine has this state while the queue is still draining, too.
  kError = 6
};
constexpr bool receives(QpState state) { return state >= QpState::kRtr && state < QpState::kError; }

enum class ReceiveSource : u8 { kOwnQueue = 0, kSrq = 1, kXrcSrq = 2, kNone = 3 };

// This is fixed for as long as the QP is out of RESET.
struct QpConfig {
  Service service = Service::kRc;
  ReceiveSource receive_source = ReceiveSource::kOwnQueue;
  bool has_send_queue = true;
  bool reserved_lkey = false;  // The context calls this rlky,
  bool fast_register = false;  // and this fre.
  bool block_own_multicast = false;
  bool flushes = true;  // An SQ or RQ may choose to complete nothing after an error.
  u8 log_sq_size = 0;   // This counts 64-byte blocks, which follow the receive queue.
  u8 log_rq_size = 0;
  u8 log_rq_stride = 4;      // This counts a WQE's bytes.
  u8 requester_scatter = 0;  // A CQE may carry this many bytes: 0, 32 or 64.
  u8 responder_scatter = 0;
  u32 pd = 0;
  u32 uar = 0;
  u32 xrcd = 0;
  u32 user_index = 0;
  CqNumber send_cq{};
  CqNumber receive_cq{};
  SrqNumber srq{};
  Iova doorbell_record{};
};

struct AddressVector {
  Lid dlid{};
  u8 sl = 0;
  u8 path_bits = 0;
  bool global = false;
  u8 gid_index = 0;
  u8 traffic_class = 0;
  u8 hop_limit = 0;
  u32 flow_label = 0;
  Gid destination{};
  bool is_roce = false;  // It then has no LID, its SL is a priority, and it is always global.
  Mac mac{};
  u16 source_port = 0;

  bool operator==(const AddressVector&) const = default;
};

// A QP has one of these as its alternate path, and the same fields in its attributes.
struct PortPath {
  u8 port = 0;
  u8 pkey_index = 0;
  u8 ack_timeout = 0;
  AddressVector path;
};

// See transport/privileged/migration.cpp.
enum class Migration : u8 { kMigrated, kRearm, kArmed };

// What the transitions set. Firmware merges each command's fields into the current values.
struct QpAttributes {
  u8 port = 1;
  u8 pkey_index = 0;
  u8 mtu = 5;  // 1 is 256 bytes, 5 is 4096
  bool remote_read = false;
  bool remote_write = false;
  bool remote_atomic = false;
  bool sends_as_qp1 = false;  // The context calls this deth_sqpn.
  u8 min_rnr_timer = 0;
  u8 ack_timeout = 0;
  u8 retry_count = 0;
  u8 rnr_retry = 0;
  u8 log_initiator_depth = 0;
  u8 log_responder_depth = 0;
  u8 counter_set = 0;
  Migration migration = Migration::kMigrated;
  u32 qkey = 0;
  QpNumber remote_qp{};
  u32 receive_psn = 0;  // This takes effect at RTR,
  u32 send_psn = 0;     // and this at RTS.
  AddressVector path;
};

struct QpStatus {
  QpState state = QpState::kReset;
  bool draining = false;
  Migration migration = Migration::kMigrated;
  u32 next_send_psn = 0;
  u32 next_receive_psn = 0;
  u16 hardware_sq_counter = 0;
  u16 software_sq_counter = 0;
  u16 hardware_rq_counter = 0;
  u16 software_rq_counter = 0;
};

// The values are those of the key context's access mode. Each entry of a fixed indirect key, which
// mlx5 calls KSM, has the key's page size.
enum class KeyMode : u8 {
  kPhysical = 0,
  kPages = 1,
  kIndirect = 2,
  kFixedIndirect = 3,
  kDeviceMemory = 5
};

inline constexpr QpNumber kAnyQp{0xffffff};

struct KeyConfig {
  KeyMode mode = KeyMode::kPages;
  u8 variant = 0;  // This is the key's low byte.
  u8 log_page_size = 12;
  bool free = false;
  bool umr_enabled = false;
  bool remote_invalidate = false;    // The context calls this en_rinval,
  bool whole_address_space = false;  // and this length64.
  bool local_write = false;
  bool remote_read = false;
  bool remote_write = false;
  bool remote_atomic = false;
  u32 pd = 0;
  QpNumber qp = kAnyQp;
  u32 translation_octwords = 0;  // The list of pages or entries has this much room.
  u64 start = 0;                 // In device memory this counts from kDeviceMemoryOffset.
  u64 length = 0;

  bool is_indirect() const { return mode == KeyMode::kIndirect || mode == KeyMode::kFixedIndirect; }
};

// The values are those of the EQE's event type.
enum class QueueEvent : u8 {
  kPathMigrated = 0x01,
  kCommunicationEstablished = 0x02,
  kSendQueueDrained = 0x03,
  kCqError = 0x04,
  kQpCatastrophic = 0x05,
  kPathMigrationFailed = 0x07,
  kInvalidRequest = 0x10,
  kAccessViolation = 0x11,
  kSrqCatastrophic = 0x12,
  kLastWqeReached = 0x13,
  kSrqLimit = 0x14,
};

}  // namespace uhca::model
