// The responder: InfiniBand's rules for an arriving request, in either form of delivery.
#pragma once

#include "model/engine/queues/receive_queue.h"
#include "model/engine/request.h"

namespace uhca::model {

// Why a request was refused. What follows from that (a NAK, an error, a counter, or silence) is for
// the daemon, which meets the request again as a packet.
enum class Objection : u8 {
  kFault,  // see Worker::fault
  kNotReady,
  kWrongTransport,
  kWrongGid,
  kWrongPkey,
  kWrongQkey,
  kOutOfSequence,
  kBadOpcodeSequence,
  kBadLength,
  kOperationDisabled,
  kMisaligned,
  kBadXrcSrq,
  kReceiveTooShort,
};

struct Response {
  Objection objection;  // after kRefused
  bool duplicate;       // after kDone: it had been executed before
  bool has_original;    // after kDone: an atomic's result is in the buffer
};

// kEmpty is "receiver not ready". Unless the result is kDone, the request can be offered again.
Step respond(Worker& worker, AdapterState& adapter, Qp& qp, const Request& request,
             Response& response);

}  // namespace uhca::model
