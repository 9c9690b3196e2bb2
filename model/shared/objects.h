// An adapter's objects, as every process sees them. Zero is the initial value of everything.
//
// The daemon alone writes configuration and QP states. What the engine changes is grouped by its
// writer, a cache line to each, so that a message moves as few lines between cores as it can.
#pragma once

#include "model/shared/arena.h"
#include "model/shared/config.h"
#include "model/shared/tenure.h"

namespace uhca::model {

// Host memory that holds a queue or a doorbell record.
struct Ring {
  ArenaAddress direct;  // where all of it lies in the arena; null if only DMA reaches it
  u32 pages;            // the first octword of its page list, in AdapterState::translations
  u32 offset : 26;      // of its first byte in the first page
  u32 log_page_size : 6;
};

struct Record {
  ArenaAddress direct;
  Iova iova;
};

// The right to update an object, and a counter that changes with its release. See queues/claim.h.
struct ClaimWord {
  u64 holder : kTokenBits;
  u64 counter : 24;
};

struct Claim {
  std::atomic<ClaimWord> word;
  Tenure tenure;
};

// What a responder expects next.
struct Sequence {
  enum class Open : u8 { kNone, kSend, kWrite };

  u64 psn : 24;
  Open open : 7;    // the message of which it has seen the first packet and not the last
  bool staged : 1;  // An earlier SEND's payload may still be on its CQ's stage.
  u64 msn : 24;
  u64 unused : 8;
};

// The receive WQE that a QP will use next.
struct ReceiveCursor {
  u16 taken;  // WQEs consumed from its own queue, or taken from SRQs
  u16 index;  // own queue: the doorbell record as last read. SRQ: the WQE that it holds
  u16 srq;
  u16 holding;
};

// What remains to be done once a receive's CQE is visible.
struct ReceiveCommit {
  u64 qp;  // zero for a send completion
  Sequence before;
  Sequence after;
  ReceiveCursor cursor;
};

struct Arming {
  u32 consumed : 24;
  u32 sequence : 2;
  u32 solicited_only : 1;
  u32 armed : 1;
  u32 unused : 4;
};

enum class CqStatus : u8 { kUnusable, kResizing, kReady };  // destroyed or overrun is unusable

// Where a CQ's messages wait on their way to unshared memory. See queues/stage.h.
struct Stage {
  u64 page : 56;  // of the arena; zero if the CQ has no stage
  u64 log_slots : 7;
  u64 open : 1;  // Senders may add to it.
};

struct alignas(128) Cq {
  CqConfig config;
  Ring ring;
  Record record;
  std::atomic<CqStatus> status;
  std::atomic<bool> wants_stage;
  std::atomic<Arming> arming;
  Users users;
  std::atomic<Stage> stage;

  alignas(64) Claim claim;  // its counter is the producer index
  ReceiveCommit commit;
  u64 consumed;                        // the doorbell record as last read
  std::atomic<u32> solicited_through;  // the producer index after the last solicited completion

  alignas(128) Claim landing;        // the right to copy staged messages home
  std::atomic<bool> landed_by_poll;  // since the daemon last looked
};

struct SrqCursor {
  u16 head;
  u16 taken;
  u16 posted;  // the doorbell record as last read
  u16 unused;
};

// What remains to be done once a WQE has left an SRQ.
struct SrqCommit {
  u32 qp;
  u32 epoch;  // its responder's: a reset makes the cursor look as it did before the first message
  SrqCursor cursor;
  ReceiveCursor before;
  ReceiveCursor after;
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

// A counter with one writer at a time.
class Tally {
 public:
  void add(u64 amount) { value_.store(value() + amount, std::memory_order_relaxed); }
  u64 value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<u64> value_;
};

// Whoever is the QP's runner owns this.
struct SendState {
  std::atomic<u64> runner;  // see queues/runner.h
  Tenure tenure;
  u32 epoch;
  u32 head_psn;   // of the first packet of the oldest unfinished WQE
  u32 delivered;  // how many of its packets the responder has taken
  u16 head;       // its counter
  u8 rnr_retries;
  u8 runs;            // tells the daemon that the owner is looking after a stalled queue
  u64 waiting_until;  // the end of the current wait for a receive; zero if there is none
  // A segment is one request packet and any further ones. It gets a reply with data, or an ACK.
  Tally segments, bytes, further_packets, replies, reply_packets, reply_bytes;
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

struct alignas(128) Qp {
  std::atomic<QpState> state;
  std::atomic<bool> stalled;       // it is in AdapterState::stalled
  std::atomic<bool> heard;         // a packet has arrived in RTR
  std::atomic<u32> epoch;          // changes when the send queue starts afresh
  std::atomic<u32> receive_epoch;  // and the responder
  Users users;
  u32 number;
  QpConfig config;
  QpAttributes attributes;
  Ring ring;
  Record record;
  u32 send_queue_offset;

  alignas(128) SendState send;

  alignas(128) std::atomic<ReceiveCursor> cursor;
  std::atomic<Sequence> sequence;  // one guarded sequence stores the two, in this order
  OpenMessage open;
  std::atomic<u32> starved_at;  // the MSN when an unreliable message last gave up waiting

  alignas(64) std::array<AtomicResult, 1 << kLogMaxReadsInFlight> atomics;
};

struct alignas(64) Key {
  std::atomic<bool> usable;  // false while it does not exist, is free or is being changed
  u32 translation;           // the first octword of its list, in AdapterState::translations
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

// A clean path that the daemon has traced.
struct Route {
  u64 key : 36;
  u64 adapter : 12;
  u64 port : 2;
  u64 mtu : 3;
  u64 unused : 11;
};

struct RouteEntry {
  std::atomic<Route> route;
  std::atomic<u64> packets, bytes;  // of datagrams; a connected QP counts its own
};

struct alignas(64) PortState {
  Lid lid;
  u8 lmc;
  u8 mtu;
  std::array<u16, 128> pkeys;
  std::array<Gid, 8> gids;
};

inline constexpr u32 kLogRoutes = 15;
inline constexpr u32 kRouteProbes = 8;
inline constexpr u32 kTranslationOctwords = 1 << 22;

struct AdapterState {
  u32 index;
  std::atomic<bool> daemon_only;  // its memory is a guest's, or it is being slow on purpose
  std::array<PortState, kMaxPorts + 1> ports;

  // Objects that the daemon should look at now.
  alignas(128) Bitmap<1 << kLogMaxQps> alerted_qps;
  Bitmap<1 << kLogMaxCqs> alerted_cqs;
  Bitmap<1 << kLogMaxSrqs> alerted_srqs;
  // QPs with work that waits for something that rings no doorbell, and the UARs that have some.
  Bitmap<1 << kLogMaxQps> stalled;
  std::array<std::atomic<bool>, kMaxUars> stalled_uars;
  Bitmap<1 << kLogMaxCqs> staging;  // the CQs that have a stage

  alignas(128) std::array<RouteEntry, (1 << kLogRoutes) + kRouteProbes> routes;
  alignas(kPageSize) std::array<u8, kDeviceMemoryBytes> device_memory;
  std::array<Qp, 1 << kLogMaxQps> qps;
  std::array<Cq, 1 << kLogMaxCqs> cqs;
  std::array<Srq, 1 << kLogMaxSrqs> srqs;
  std::array<Key, 1 << kLogMaxKeys> keys;
  std::array<std::array<u8, 16>, kTranslationOctwords> translations;

  Cq& cq(CqNumber number) { return cqs[raw(number) % cqs.size()]; }
  Srq& srq(SrqNumber number) { return srqs[raw(number) % srqs.size()]; }
  Qp& qp(QpNumber number) { return qps[raw(number) % qps.size()]; }
};

static_assert(sizeof(AdapterState) <= kAdapterBytes && sizeof(FabricState) <= kAdapterBytes);
static_assert(sizeof(Key) == 64 && sizeof(Sequence) == 8 && sizeof(ReceiveCursor) == 8 &&
              sizeof(Route) == 8);

}  // namespace uhca::model
