// The connection cache. A thread keeps each connection whose checks have passed, as a card keeps a
// QP's context on its chip.
//
// Once the requester has delivered a segment, the route, the two QPs' states and their agreement
// stay true until the fabric's generation changes. Until then a plain message needs only its PSN,
// its keys and its bytes. A datagram QP's connection is with one of its recent destinations.
#pragma once

#include "model/transport/responder.h"
#include "model/transport/rings/stage.h"
#include "model/transport/send_wqe.h"

namespace uhca::model {

// The part of a memory region that a connection used last.
struct Region {
  u32 key;  // It is big-endian, as in a WQE.
  u8 rights;
  Reach reach;
  u64 start;
  u64 length;
  u8* memory;  // It is in this process, unless `reach` says otherwise.

  // `size` is not zero.
  UHCA_INLINE bool holds(Right right, u32 wire_key, u64 address, u64 size) const {
    u64 end = 0;
    return key == wire_key && (right == Right::kLocalRead || (rights & raw(right)) != 0) &&
           !__builtin_add_overflow(address - start, size, &end) && end <= length;
  }
  u8* at(u64 address) const { return memory + (address - start); }
};

struct MappedCq {
  Cq* cq;
  MappedRing<kLogBlockBytes> ring;
  u32 user_index;  // It is that of the QP that completes here.
};

// The responder's receive side.
struct Inbox {
  ReceiveSource source;  // It is kNone if the fast path cannot reach the receives.
  u8 most_scattered;     // A message of up to this many bytes goes in its CQE.
  MappedRing<> ring;
  Srq* srq;
  Region region;
  MappedCq completions;
  StageView stage;
  Origin origin;
};

// Where a datagram QP's connection leads.
struct Destination {
  std::array<u64, sizeof(mlx5_wqe_av) / sizeof(u64)> vector;  // Its WQEs have this address vector.
  RouteTally* tally;
  u32 longest;      // The route and the port carry this many bytes.
  u32 misses;       // This many datagrams have gone elsewhere.
  u32 skipped;      // With no GRH, this many bytes at the start of a receive stay as they are.
  u32 encoded_for;  // `header` is that of a datagram with this many bytes after its GRH.
  std::array<u8, kGrhBytes> header;
  Grh grh;
  RoceVersion version;

  UHCA_INLINE bool is_named_by(Wqe wqe) const {
    return std::memcmp(vector.data(), wqe.bytes + WqeLayout::kDestination, sizeof vector) == 0;
  }
};

struct alignas(64) Connection {
  static constexpr u64 kUnbiased = ~u64{0};

  u64 id;            // It is the send queue's queue_id().
  u64 biased_under;  // The send queue's claim stays with the thread for as long as this lease.
  u64 generation;
  Qp* qp;
  Qp* responder;
  MappedRing<kLogBlockBytes> ring;

  u32 uar;
  u32 frame;  // It is frame_bytes().
  u32 receive_epoch;
  u8 log_mtu;
  bool is_datagram;
  u8 remote_rights;  // The responder's QP grants these.
  Region local;
  Region remote;
  MappedCq completions;
  Inbox inbox;
  AdapterState* adapter;
  AdapterState* peer;
  Destination destination;
};
static_assert(sizeof(Connection) == kConnectionBytes);

// A responder that a call reaches.
struct Callee {
  Route route;
  RouteEntry* entry;
  AdapterState* adapter;
  Qp* qp;
};

// The requester calls this once the WQE's request has been executed, with every check made in
// `generation` or later.
void cache_connection(Worker& worker, u64 generation, AdapterState& adapter, Qp& qp,
                      const Callee& callee, const SendWqe& wqe);

// Returns null if the thread has not cached the QP's connection. The result may be out of date.
inline Connection* find_connection(const Worker& worker, u32 adapter, u32 number) {
  Connection* connection = &worker.connections[number % kConnections];
  return connection->id == queue_id(adapter, number) ? connection : nullptr;
}

inline bool is_current(const Worker& worker, const Connection& connection) {
  const FabricState& fabric = worker.fabric();
  return connection.generation == fabric.generation.load(std::memory_order_acquire) &&
         !fabric.daemon_dead.raised();
}

struct Access {
  u32 size;
  Right right;
};

// Points one of the connection's regions at what the worker's key cache has for this access.
// Returns kAgain if the region then allows the access, and otherwise kRefused.
[[gnu::cold, gnu::noinline]] Step learn_region(Worker& worker, Connection& connection,
                                               Region& region, u32 wire_key, u64 address,
                                               Access access);

}  // namespace uhca::model
