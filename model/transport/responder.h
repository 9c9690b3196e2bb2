// The responder: InfiniBand's rules for an arriving request, in either form of delivery.
#pragma once

#include "model/transport/request.h"
#include "model/transport/rings/receive_queue.h"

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

// The first half of a receive's CQE, which says who sent the message.
void describe_origin(mlx5_cqe64& cqe, const AdapterState& adapter, const Qp& qp,
                     const Request& request);

// And its last byte, without the owner bit and the scatter format.
constexpr u8 receive_op_own(Operation operation, Extra extra, bool solicited) {
  static_assert(MLX5_CQE_RESP_SEND + raw(Extra::kImmediate) == MLX5_CQE_RESP_SEND_IMM &&
                MLX5_CQE_RESP_SEND + raw(Extra::kInvalidate) == MLX5_CQE_RESP_SEND_INV);
  const u8 opcode =
      operation == Operation::kSend ? MLX5_CQE_RESP_SEND + raw(extra) : MLX5_CQE_RESP_WR_IMM;
  return opcode << 4 | (solicited ? kSolicitedCqe : 0);
}

// For a worker whose permit has gone just after the last byte of a WRITE landed. The owner may have
// acted on it already, so the request must count as executed unless the QP has been reset since
// `epoch`. The worker is left with no permit.
[[gnu::cold]] void record_execution(Worker& worker, Qp& qp, u32 epoch, Sequence after);

// kEmpty is "receiver not ready". Unless the result is kDone, the request can be offered again.
Step respond(Worker& worker, AdapterState& adapter, Qp& qp, const Request& request,
             Response& response);

}  // namespace uhca::model
