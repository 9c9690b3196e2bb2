// The inspector's record of a strict QP's send queue.
#pragma once

#include <deque>

#include "model/memory/keys.h"
#include "model/strict/liberties.h"
#include "model/strict/work.h"

namespace uhca::model {

struct Send : Work {
  u16 start = 0;  // These are the counters of its WQE.
  u16 end = 0;
  bool signalled = false;
  bool takes_receive = false;
  bool blamed_for_no_receive = false;

  // The process's count of polls is to reach these first.
  u64 starts_at = 0;
  u64 completes_at = 0;
  bool lets_others_pass = false;

  OwnVector<mlx5_wqe_data_seg> segments;
  std::optional<u64>
      digest;  // It lasts as long as a change to the bytes would be known as a misuse.
  bool was_released = false;  // A result had already arrived when it was digested.
  u32 arrivals = 0;           // Arrivals::count() had this value at the post.
  u16 receives_taken = 0;     // The QP had taken this many before the request left.

  // A READ has these.
  Range remote;
  u32 rkey = 0;
};

// Requests are named by their ordinals, which go on counting when the QP is reset.
struct SendRecord {
  hw::InspectedDriver& driver;
  AdapterState& adapter;
  Qp& qp;
  u64 ordinal;  // The process had made this many QPs before.
  u32 depth;
  // The event of a send's completion is never to follow that of the peer's answer. A card may let
  // it, but perftest 4.5 takes whichever event is next to be the send's.
  bool orders_events;

  std::deque<Send, OwnHeap<Send>> sends;  // The program has yet to learn that these completed.
  u64 retired = 0;                        // This is the ordinal of the first of them.
  u32 signalled = 0;                      // This many of them are signalled.
  u64 unchecked = 0;   // No poll has looked at the buffers of the requests from this one on.
  u64 unanswered = 0;  // The peer has answered those before this one.
  u16 receives_polled = 0;
  bool ends_compared = false;

  // No fence stands behind the READs and atomics from `last_fence` on.
  u64 last_fence = 0;
  u32 unfenced_fetches = 0;
  WorkIndex remote_reads;

  // These are the pacer's.
  u64 paced = 0;      // It has charge of the requests before this one,
  u16 paced_end = 0;  // whose WQEs end at this counter.
  u64 released = 0;   // The requester may send the requests before this one.
  u64 withheld_until = 0;
  u64 announced = 0;  // `published` counts the requests before this one as posted.
  Allowance published;
  bool left_waiting = false;  // The daemon had not finished with what was last released.

  u64 posted() const { return retired + sends.size(); }
  Send& at(u64 request) { return sends[request - retired]; }
  // A QP in error touches no more memory, so nothing that the program does then is a misuse.
  bool is_live() const { return is_sending() || qp.state.load() == QpState::kSqDrained; }
  bool is_sending() const { return qp.state.load() == QpState::kRts; }
  Accessor accessor(Right right) const { return {&adapter, &qp, qp.config.pd, right}; }
  Culprit culprit() const { return {&driver, {false, qp.number}}; }
};

}  // namespace uhca::model
