// An adapter's objects, as every process sees them. Zero is the initial value of everything.
//
// The daemon alone writes configuration and QP states. What the engine changes is grouped by its
// writer, a cache line to each, so that a message moves as few lines between cores as it can.
#pragma once

#include "model/shared/arena.h"
#include "model/shared/bias.h"
#include "model/shared/config.h"
#include "model/shared/q_counters.h"
#include "model/shared/strictness.h"
#include "model/shared/words.h"

namespace uhca::model {

// Host memory that holds a queue or a doorbell record.
struct Ring {
  ArenaAddress direct;  // This is null unless all of the ring lies in the arena.
  u32 pages;            // Its page list starts at this entry of AdapterState::translations.
  u32 offset : 26;      // The ring starts at this byte of the first page.
  u32 log_page_size : 6;
};

struct Record {
  ArenaAddress direct;
  Iova iova;
};

// See claim.h.
struct Claim {
  std::atomic<ClaimWord> word;
  Bias bias;
};

// How a receive's completion changes its QP.
struct Receipt {
  Sequence before;
  Sequence after;
  ReceiveCursor cursor;
};

// What remains to be done once a CQE is visible.
struct ReceiveCommit {
  u64 qp;  // This is zero unless the CQE is a receive's.
  Receipt receipt;
};

struct Arming {
  u32 consumed : 24;
  u32 sequence : 2;
  u32 solicited_only : 1;
  u32 armed : 1;
  u32 awaited : 1;  // These two are described in transport/rings/event.h.
  u32 untaken : 1;
  u32 sent : 2;  // This counts the events that have gone to the EQ.
};

enum class CqStatus : u8 { kUnusable, kResizing, kReady };  // Overrun is unusable.

// Where a CQ's messages wait on their way to unshared memory. See transport/rings/stage.h.
struct Stage {
  u64 page : 56;  // The stage starts at this page of the arena, or is absent if it is zero.
  u64 log_slots : 7;
  u64 open : 1;  // Senders may add to it.
};

struct alignas(128) Cq {
  CqConfig config;
  Ring ring;
  Record record;
  std::atomic<CqStatus> status;
  std::atomic<bool> wants_stage;
  std::atomic<bool> daemon_raises;  // Its events are moderated, or its program arms it directly.
  std::atomic<Arming> arming;
  Users users;
  std::atomic<Stage> stage;

  alignas(64) Claim claim;  // Its counter is the producer index.
  ReceiveCommit commit;
  u64 consumed;                        // This is the doorbell record, as last read.
  std::atomic<u32> solicited_through;  // The last solicited CQE comes before this index.
  std::atomic<bool> unstamped;         // Its driver has no use for the time in a CQE.

  alignas(128) Claim landing;        // Its holder may copy staged messages home.
  std::atomic<bool> landed_by_poll;  // The daemon clears this each time that it looks.

  // These are for transport/rings/event.h.
  alignas(64) std::atomic<u64> raised_ns;  // A sender last marked an event untaken then.
  std::atomic<u32> waits_to_sit_out;       // The next this many waits read the channel.
  std::atomic<u32> last_penalty;
};

// What remains to be done once a WQE has left an SRQ.
struct SrqCommit {
  SrqCursor
      cursor;  // This is stored first, so a half-written commit never passes for the last one.
  u64 qp;
  u64 epoch;  // A reset makes the QP's cursor look unused, and only its receive_epoch tells.
  ReceiveCursor held;  // The QP's cursor is to have this value.
};

struct alignas(128) Srq {
  SrqConfig config;
  Ring ring;
  Record record;
  std::atomic<bool> usable;
  std::atomic<bool> below_limit;
  std::atomic<u16> limit;
  Users users;

  alignas(64) Claim claim;
  std::atomic<SrqCursor> cursor;
  SrqCommit commit;
};

// The requester's state, which belongs to the holder of the send queue's claim.
struct SendState {
  std::atomic<u64> holder;  // See claim.h.
  Bias bias;
  u32 epoch;
  u32 head_psn;   // The *head* is the oldest unfinished WQE. This is the PSN of its first packet,
  u32 delivered;  // this is how many of its packets the responder has taken,
  u16 head;       // and this is its counter.
  u8 rnr_retries;
  u8 runs;            // While this changes, the daemon leaves a stalled queue to its program.
  u64 waiting_until;  // The wait for a receive ends then. Zero means that there is no wait.
  // These count what went by a call (transport/traffic.h). A message of the fast path stands for
  // one segment. It is not in `segments` or `writes`, but in one of the first two tallies.
  Tally fast_writes, fast_others, bytes, further_packets, segments;
  Tally writes, reads, atomics, reply_packets, reply_bytes;
  u64 rnr_counted_until;  // An endless wait for a receive counts no further RNR NAK before then.

  u64 fast_messages() const { return fast_writes.value() + fast_others.value(); }
};

// The datagrams that one QP has sent along one route by the fast path. The holder of the send
// queue's claim counts them, so it needs no atomic operation.
struct RouteTally {
  std::atomic<u64> key;  // It is a RouteKey, or zero while the tally is free. A reset frees it.
  Tally packets, bytes;
};

// A message of several segments, as its first one described it.
struct OpenMessage {
  u32 first_psn;
  u32 rkey;
  u64 address;
  u64 length;
};

struct AtomicResult {
  u64 original;
  u64 psn_plus_one;
};

// What a DC initiator is connected to, or whose messages a DC responder takes
// (transport/dynamic.h).
struct DynamicConnection {
  u64 number;  // This is zero while there is no connection.
  u64 access_key;
  QpNumber target;
  std::array<u8, 48> destination;  // An initiator's WQEs have this address vector.
};

struct alignas(128) Qp {
  std::atomic<QpState> state;
  std::atomic<bool> stalled;       // The QP is in AdapterState::stalled.
  std::atomic<bool> heard;         // A packet has arrived in RTR.
  std::atomic<bool> strict;        // Its inspector sets this while the QP is in RESET.
  std::atomic<u32> epoch;          // This advances when the send queue starts afresh.
  std::atomic<u32> receive_epoch;  // This advances when the responder does.
  Users users;
  u32 number;
  QpConfig config;
  QpAttributes attributes;
  Ring ring;
  Record record;
  u32 send_queue_offset;

  alignas(128) SendState send;

  alignas(128) std::atomic<ReceiveCursor> cursor;
  std::atomic<Sequence> sequence;  // A completion stores the two together, in this order.
  OpenMessage open;
  std::atomic<u32> starved_at;  // An unreliable sender last gave up waiting at this MSN.

  alignas(64) std::array<AtomicResult, 1 << kLogMaxReadsInFlight> atomics;
  Strictness strictness;
  DynamicConnection dynamic;
  u32 daemon_atomics;  // The daemon has executed this many atomics for the QP.

  alignas(64) std::array<RouteTally, 8> datagrams;  // They are taken in order.

  // A DC responder has a number of its own, but goes by its target's.
  u32 public_number() const {
    return config.service == Service::kDct ? raw(dynamic.target) : number;
  }
};

struct alignas(64) Key {
  std::atomic<bool> usable;  // This is false while the key is absent, free or changing.
  u32 translation;           // Its list starts at this entry of AdapterState::translations.
  Users users;
  KeyConfig config;
};

// What decides a packet's way out of an adapter.
struct RouteKey {
  u64 dlid : 16;
  u64 sl : 4;
  u64 path_bits : 7;
  u64 pkey_index : 7;
  u64 port : 2;
  u64 unused : 28;
};

// On Ethernet the same word has these fields. Two MACs may fold alike, and the responder then turns
// away a call that was meant for the other.
struct EthernetRouteKey {
  u64 folded_mac : 34;
  u64 port : 2;
  u64 entropy : 8;
  u64 unused : 20;
};

// A clean path that the daemon has traced.
struct Route {
  u64 key : 44;
  u64 adapter : 12;
  u64 port : 2;
  u64 mtu : 3;
  u64 unused : 3;
};

struct RouteEntry {
  std::atomic<Route> route;
  std::atomic<u64> packets, bytes;  // These count the datagrams that no RouteTally does.
  // A multicast route is for one group, and leads to its only member.
  Gid group;
  QpNumber member;
};

struct alignas(64) PortState {
  Lid lid;
  u8 lmc;
  u8 mtu;
  bool is_ethernet;
  std::array<u16, 128> pkeys;
  std::array<Gid, 8> gids;
  std::array<RoceAddress, kRoceAddresses> roce;  // On Ethernet this takes the place of `gids`.
};

inline constexpr u32 kLogRoutes = 15;
inline constexpr u32 kRouteProbes = 8;
inline constexpr u32 kTranslationOctwords = 1 << 22;

struct AdapterState {
  u32 index;
  std::atomic<bool> daemon_only;  // Its memory is a guest's, or it defers its doorbells.
  std::array<PortState, kMaxPorts + 1> ports;

  // Objects that the daemon should look at now.
  alignas(128) Bitmap<1 << kLogMaxQps> alerted_qps;
  Bitmap<1 << kLogMaxCqs> alerted_cqs;
  Bitmap<1 << kLogMaxSrqs> alerted_srqs;
  // QPs with work that waits for something that rings no doorbell, and the UARs that have some.
  Bitmap<1 << kLogMaxQps> stalled;
  std::array<std::atomic<bool>, kMaxUars> stalled_uars;
  Bitmap<1 << kLogMaxCqs> raised;   // The daemon looks for untaken events in these CQs.
  Bitmap<1 << kLogMaxCqs> staging;  // These CQs have a stage.

  alignas(128) std::array<RouteEntry, (1 << kLogRoutes) + kRouteProbes> routes;
  alignas(128) std::array<std::array<std::atomic<u32>, kQCounters>, kCounterSets> counter_sets;
  alignas(kPageSize) std::array<u8, kDeviceMemoryBytes> device_memory;
  std::array<Qp, 1 << kLogMaxQps> qps;
  std::array<Cq, 1 << kLogMaxCqs> cqs;
  std::array<Srq, 1 << kLogMaxSrqs> srqs;
  std::array<Key, 1 << kLogMaxKeys> keys;
  std::array<std::array<u8, 16>, kTranslationOctwords> translations;

  // Programs that build their own WQEs store their doorbells here (card/adapter/doorbell_watch.h).
  alignas(kPageSize) std::array<std::array<u8, kPageSize>, kMaxUars> uar_pages;
  Bitmap<1 << kLogMaxQps> qps_to_watch;
  Bitmap<1 << kLogMaxCqs> cqs_to_watch;

  Cq& cq(CqNumber number) { return cqs[raw(number) % cqs.size()]; }
  Srq& srq(SrqNumber number) { return srqs[raw(number) % srqs.size()]; }
  Qp& qp(QpNumber number) { return qps[raw(number) % qps.size()]; }
  u32 number_of(const Cq& cq) const { return &cq - cqs.data(); }
  u32 number_of(const Srq& srq) const { return &srq - srqs.data(); }

  // All threads share a set, so a call that succeeds counts in the requester's tallies instead.
  void count(const Qp& qp, QCounter counter, u32 amount = 1) {
    counter_sets[qp.attributes.counter_set][raw(counter)].fetch_add(amount,
                                                                    std::memory_order_relaxed);
  }
};

// Raise the revision whenever a field of the arena moves or changes its meaning.
inline constexpr u64 kArenaRevision = 8;
inline constexpr u64 kArenaLayout = kArenaRevision << 32 | sizeof(AdapterState);

static_assert(kAdapterStaggerBytes + sizeof(AdapterState) <= kAdapterBytes);
static_assert(sizeof(FabricState) <= kAdapterBytes);
static_assert(sizeof(Key) == 64 && sizeof(Route) == 8);

}  // namespace uhca::model
