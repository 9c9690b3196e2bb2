// The responder: the state machine that executes a request, whether it came by a call or as a
// packet. Its state is the QP's Sequence and ReceiveCursor.
#pragma once

#include "model/transport/request.h"
#include "model/transport/rings/receive_queue.h"

namespace uhca::model {

// Why a request was refused. What follows from that (a NAK, an error, a counter, or silence) is for
// the daemon, which meets the request again as a packet.
enum class Objection : u8 {
  kFault,  // Worker::fault has the details.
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
  kTooManyReads,
};

struct Response {
  Objection objection;  // This says why the result was kRefused.
  bool duplicate;       // The request had been executed before.
  bool has_original;    // An atomic's result is in the buffer.
};

// Returns Cqe::op_own for a receive.
constexpr u8 receive_op_own(Operation operation, Extra extra, bool solicited) {
  static_assert(MLX5_CQE_RESP_SEND + raw(Extra::kImmediate) == MLX5_CQE_RESP_SEND_IMM &&
                MLX5_CQE_RESP_SEND + raw(Extra::kInvalidate) == MLX5_CQE_RESP_SEND_INV);
  const u8 opcode =
      operation == Operation::kSend ? MLX5_CQE_RESP_SEND + raw(extra) : MLX5_CQE_RESP_WR_IMM;
  return opcode << 4 | (solicited ? kSolicitedCqe : 0);
}

// Returns what an atomic leaves in a word that held `original`.
constexpr u64 after_atomic(Operation operation, u64 original, u64 swap_or_add, u64 compare) {
  if (operation == Operation::kFetchAdd) return original + swap_or_add;
  return original == compare ? swap_or_add : original;
}

// This many bytes of a datagram's packet follow its GRH.
constexpr u32 bytes_after_grh(Extra extra, u32 length) {
  const ExtendedHeaders extended{.datagram = true, .immediate = extra != Extra::kNone};
  return kBthBytes + extended.bytes() + align_up(length, 4) + kIcrcBytes;
}

// Returns the bytes with which a datagram's receive starts.
std::array<u8, kGrhBytes> encode_grh(const Grh& grh, RoceVersion version, u32 following);

// An atomic has happened, and must be on record in `place` before its request can come again.
// Returns kRevoked if that took a new lease, under which nothing has been validated, and kRefused
// if the QP has been reset since `epoch`.
Step record_atomic(Worker& worker, Qp& qp, u32 epoch, AtomicResult& place, AtomicResult result,
                   Sequence after);

// A worker calls this if its lease has ended just after the last byte of a WRITE landed. The
// memory's owner may have acted on that byte already, so the request must count as executed unless
// the QP has been reset since `epoch`. The worker is left with no lease.
[[gnu::cold]] void record_execution(Worker& worker, Qp& qp, u32 epoch, Sequence after);

// kEmpty is "receiver not ready". Unless the result is kDone, the request can be offered again.
Step respond(Worker& worker, AdapterState& adapter, Qp& qp, const Request& request,
             Response& response);

// Copies out more of a READ that respond() has accepted. The QP is checked again, and so is the
// key for these bytes.
Step serve_read(Worker& worker, AdapterState& adapter, Qp& qp, const Request& request,
                Response& response);

}  // namespace uhca::model
