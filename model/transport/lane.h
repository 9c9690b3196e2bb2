// A lane is a connection whose checks have passed, kept by one thread as a card keeps a QP's
// context on its chip.
//
// Once the requester has delivered a segment, the route, the two QPs' states and their agreement
// stay true until the fabric's generation changes. Until then a plain message needs only its PSN,
// its keys and its bytes.
#pragma once

#include "model/shared/runner.h"
#include "model/transport/responder.h"
#include "model/transport/rings/stage.h"

namespace uhca::model {

// The part of a memory region that a lane used last.
struct Region {
  u32 key;  // in wire order
  u8 rights;
  Reach reach;
  u64 start;
  u64 length;
  u8* memory;  // in this process, unless `reach` says otherwise

  UHCA_INLINE bool holds(Right right, u32 wire_key, u64 address, u64 size) const {
    const u64 offset = address - start;
    return key == wire_key && (right == Right::kLocalRead || (rights & raw(right)) != 0) &&
           offset < length && size <= length - offset;
  }
  u8* at(u64 address) const { return memory + (address - start); }
};

// A CQ of 64-byte entries, where this process has it mapped.
struct CqView {
  Cq* cq;
  u8* entries;
  u32* record;
  u32 size;
  u32 user_index;  // of the QP that completes to it
};

// The responder's receive side.
struct Inbox {
  enum class Kind : u8 { kOutOfReach, kOwnQueue, kSrq };

  Kind kind;
  u8 log_stride;
  u8 most_scattered;  // to a CQE
  u32 byte_mask;
  const u8* ring;  // the SRQ's, if there is one
  u32* record;
  Srq* srq;
  Region region;
  CqView completions;
  StageView stage;
  std::array<u8, 32> cqe_start;  // what every CQE says of the sender
};

struct alignas(64) Lane {
  static constexpr u64 kNotKept = ~u64{0};

  u64 id;          // queue_id()
  u64 kept_under;  // the token with which the thread keeps the send queue
  u64 generation;
  Qp* qp;
  Qp* responder;
  const u8* ring;
  u32* record;
  u32 uar;
  u32 block_mask;

  u32 frame;  // frame_bytes()
  u32 receive_epoch;
  u8 log_mtu;
  u8 remote_rights;  // that the responder grants
  Region local;
  Region remote;
  CqView completions;
  Inbox inbox;
  AdapterState* adapter;
  AdapterState* peer;
};

inline constexpr u32 kLanes = 2048;

// After `request` has been executed, with every check made in `generation` or later.
void open_lane(Worker& worker, u64 generation, AdapterState& adapter, Qp& qp, AdapterState& peer,
               Qp& responder, const Request& request);

// The calling thread's lane for a QP, or null. It may be out of date.
inline Lane* find_lane(const Worker& worker, u32 adapter, u32 number) {
  Lane* lane = &worker.lanes[number % kLanes];
  return lane->id == queue_id(adapter, number) ? lane : nullptr;
}

inline bool is_current(const Worker& worker, const Lane& lane) {
  const FabricState& fabric = worker.fabric();
  return lane.generation == fabric.generation.load(std::memory_order_acquire) &&
         !fabric.daemon_dead.raised();
}

// Points one of the lane's regions at what the worker has cached for this access, if it has.
bool learn_region(Worker& worker, Lane& lane, Region& region, Right right, u32 wire_key,
                  u64 address, u64 size);

}  // namespace uhca::model
