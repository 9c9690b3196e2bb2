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

// What a receive's CQE says of the sender, in its byte order.
struct Origin {
  u32 flags_and_qp;
  u16 slid;
  u8 path_bits;
};

Origin origin_of(const AdapterState& adapter, const Qp& qp, const Request& request);

// And of the message.
struct Arrival {
  Operation operation;
  Extra extra;
  bool solicited;
  u32 immediate;
  u32 length;
};

inline void describe_receive(Completion& completion, const Qp& qp, const Receive& receive,
                             const Origin& origin, const Arrival& arrival) {
  static_assert(MLX5_CQE_RESP_SEND + raw(Extra::kImmediate) == MLX5_CQE_RESP_SEND_IMM &&
                MLX5_CQE_RESP_SEND + raw(Extra::kInvalidate) == MLX5_CQE_RESP_SEND_INV);
  const u8 opcode = arrival.operation == Operation::kSend ? MLX5_CQE_RESP_SEND + raw(arrival.extra)
                                                          : MLX5_CQE_RESP_WR_IMM;
  completion.start(opcode, receive.user_index, 0, qp.number, receive.counter);
  mlx5_cqe64& cqe = completion.cqe;
  cqe.byte_cnt = big_endian(arrival.length);
  cqe.imm_inval_pkey = arrival.extra != Extra::kNone ? big_endian(arrival.immediate) : 0;
  cqe.op_own |= arrival.solicited ? 2 : 0;
  cqe.flags_rqpn = origin.flags_and_qp;
  cqe.slid = origin.slid;
  cqe.ml_path = origin.path_bits;
}

// Whether a whole SEND of this length is scattered to its CQE.
inline bool fits_in_cqe(const Qp& qp, const Cq& cq, u64 length) {
  return length != 0 && length <= qp.config.responder_scatter &&
         (length <= 32 || cq.config.log_stride == 7);
}

// kEmpty is "receiver not ready". Unless the result is kDone, the request can be offered again.
Step respond(Worker& worker, AdapterState& adapter, Qp& qp, const Request& request,
             Response& response);

}  // namespace uhca::model
