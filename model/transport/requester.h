// The requester on a clean path: it hands each segment to the responder by a call.
#pragma once

#include "model/transport/rings/send_queue.h"

namespace uhca::model {

// Where a WQE goes.
struct Envelope {
  AddressVector path;
  QpNumber qp;
  Grh grh;
};

// Fills in the destination, and the fields of the request that depend on it.
void address(const AdapterState& adapter, const Qp& qp, SendWqe& wqe, Envelope& envelope);

// Narrows a freshly read WQE's request to at most `most` packets, after the first `done`. A segment
// never crosses a multiple of kSegmentPackets, so a READ is asked for again in the same pieces.
void cut_segment(const Qp& qp, SendWqe& wqe, u32 first_psn, u32 done, u32 most);

enum class Halt : u8 {
  kEmpty,
  kUnfinished,   // the budget ran out
  kBusy,         // another worker holds a claim
  kNoReceive,    // waiting for the responder to post one
  kNeedsDaemon,  // the WQE at the head has to go as packets, fail or be flushed
};

// Works through the send queue, for at most `budget` segments. The caller is the QP's runner.
Halt run_send_queue(Worker& worker, AdapterState& adapter, Qp& qp, u32 budget);

}  // namespace uhca::model
