#include "model/transport/rings/send_queue.h"

#include "model/transport/rings/completion.h"

namespace uhca::model {
namespace {

constexpr u32 kOctword = 16;

// Hands out a WQE's segments in order.
class SegmentReader {
 public:
  explicit SegmentReader(const SendWqe& wqe)
      : next_(wqe.bytes + sizeof(mlx5_wqe_ctrl_seg)), end_(wqe.bytes + wqe.size) {}

  // Null if the WQE ends first.
  template <class Segment>
  const Segment* take() {
    if (left() < sizeof(Segment)) return nullptr;
    return reinterpret_cast<const Segment*>(std::exchange(next_, next_ + sizeof(Segment)));
  }

  const u8* next() const { return next_; }
  u32 left() const { return end_ - next_; }

 private:
  const u8* next_;
  const u8* end_;
};

struct XrcSegment {
  be32 srq;
  std::array<u8, 12> reserved;
};

bool decode_opcode(u8 opcode, Request& request) {
  const auto is = [&](Operation operation, Extra extra) {
    request.operation = operation;
    request.extra = extra;
    return true;
  };
  switch (opcode) {
    case MLX5_OPCODE_SEND:
      return is(Operation::kSend, Extra::kNone);
    case MLX5_OPCODE_SEND_IMM:
      return is(Operation::kSend, Extra::kImmediate);
    case MLX5_OPCODE_SEND_INVAL:
      return is(Operation::kSend, Extra::kInvalidate);
    case MLX5_OPCODE_RDMA_WRITE:
      return is(Operation::kWrite, Extra::kNone);
    case MLX5_OPCODE_RDMA_WRITE_IMM:
      return is(Operation::kWrite, Extra::kImmediate);
    case MLX5_OPCODE_RDMA_READ:
      return is(Operation::kRead, Extra::kNone);
    case MLX5_OPCODE_ATOMIC_CS:
      return is(Operation::kCompareSwap, Extra::kNone);
    case MLX5_OPCODE_ATOMIC_FA:
      return is(Operation::kFetchAdd, Extra::kNone);
    default:
      return false;
  }
}

// The segments between the control segment and the data.
bool decode_headers(const Qp& qp, SegmentReader& reader, SendWqe& wqe) {
  Request& request = wqe.request;
  request.transport = transport_of(qp.config.service);
  if (!reliable(request.transport)) {
    if (request.extra == Extra::kInvalidate || has_reply_data(request.operation)) return false;
    if (request.transport == Transport::kUd) {
      wqe.destination = reader.take<mlx5_wqe_av>();
      return wqe.destination != nullptr && request.operation == Operation::kSend;
    }
  } else if (request.transport == Transport::kXrc) {
    const auto* xrc = reader.take<XrcSegment>();
    if (xrc == nullptr) return false;
    request.xrc_srq = SrqNumber{xrc->srq.value() & 0xffffff};
  }
  if (request.operation == Operation::kSend) return true;

  const auto* remote = reader.take<mlx5_wqe_raddr_seg>();
  if (remote == nullptr) return false;
  request.address = big_endian(u64{remote->raddr});
  request.rkey = big_endian(remote->rkey);
  if (!is_atomic(request.operation)) return true;

  const auto* operands = reader.take<mlx5_wqe_atomic_seg>();
  if (operands == nullptr) return false;
  request.swap_or_add = big_endian(u64{operands->swap_add});
  request.compare = big_endian(u64{operands->compare});
  return true;
}

bool decode_data(const SegmentReader& reader, SendWqe& wqe, u64& length) {
  const u32 first = reader.left() == 0 ? 0 : load_be<u32>(reader.next());
  if ((first & MLX5_INLINE_SEG) != 0) {
    length = first & ~MLX5_INLINE_SEG;
    wqe.data.segments = nullptr;
    wqe.data.count = 0;
    wqe.data.bytes = const_cast<u8*>(reader.next()) + sizeof first;
    return length + sizeof first <= reader.left() && !has_reply_data(wqe.request.operation);
  }
  wqe.data.segments = reinterpret_cast<const mlx5_wqe_data_seg*>(reader.next());
  wqe.data.count = reader.left() / kOctword;
  for (u32 i = 0; i < wqe.data.count; ++i) length += segment_size(wqe.data.segments[i]);
  return true;
}

// Points the WQE at all of its bytes, which may wrap around the end of the ring.
Step fetch(Worker& worker, AdapterState& adapter, const Qp& qp, u16 counter, SendWqe& wqe) {
  const u32 ring_bytes = MLX5_SEND_WQE_BB << qp.config.log_sq_size;
  const u32 offset = u32{counter} * MLX5_SEND_WQE_BB & (ring_bytes - 1);
  const Bytes scratch(worker.send_wqe);
  STEP(view_ring(worker, adapter, qp.ring, qp.send_queue_offset + offset,
                 scratch.first(MLX5_SEND_WQE_BB), wqe.bytes));
  wqe.size = (wqe.bytes[7] & 0x3f) * kOctword;
  wqe.blocks = std::max(1U, (wqe.size + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB);
  if (wqe.blocks == 1 || (wqe.bytes != scratch.data() && offset + wqe.size <= ring_bytes)) {
    return Step::kDone;
  }
  for (u32 done = 0; done < wqe.size; done += MLX5_SEND_WQE_BB) {
    const Bytes block = scratch.subspan(done, MLX5_SEND_WQE_BB);
    const u8* bytes = nullptr;
    STEP(view_ring(worker, adapter, qp.ring,
                   qp.send_queue_offset + ((offset + done) & (ring_bytes - 1)), block, bytes));
    std::memmove(block.data(), bytes, block.size());
  }
  wqe.bytes = scratch.data();
  return Step::kDone;
}

}  // namespace

Step read_send_wqe(Worker& worker, AdapterState& adapter, const Qp& qp, u16 counter, SendWqe& wqe) {
  u32 posted = 0;
  STEP(read_record(worker, adapter, qp.record, MLX5_SND_DBR, posted));
  if (static_cast<u16>(posted) == counter) return Step::kEmpty;
  STEP(fetch(worker, adapter, qp, counter, wqe));

  const auto& control = *reinterpret_cast<const mlx5_wqe_ctrl_seg*>(wqe.bytes);
  const u32 head = big_endian(control.opmod_idx_opcode);
  wqe.opcode = head;
  wqe.signaled = (control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) != 0;
  wqe.fenced = (control.fm_ce_se & MLX5_WQE_CTRL_FENCE) != 0;
  wqe.local = wqe.opcode == MLX5_OPCODE_NOP || wqe.opcode == MLX5_OPCODE_UMR;
  wqe.packets = 0;

  const auto malformed = [&] { return worker.refuse({.cause = Cause::kMalformedWqe}); };
  if (static_cast<u16>(head >> 8) != counter || big_endian(control.qpn_ds) >> 8 != qp.number ||
      wqe.size == 0) [[unlikely]] {
    return malformed();
  }
  if (wqe.local) return Step::kDone;

  Request& request = wqe.request;
  SegmentReader reader(wqe);
  u64 length = 0;
  if (!decode_opcode(wqe.opcode, request) || !decode_headers(qp, reader, wqe) ||
      !decode_data(reader, wqe, length)) [[unlikely]] {
    return malformed();
  }

  const bool datagram = request.transport == Transport::kUd;
  const u32 log_mtu =
      log_mtu_bytes(datagram ? adapter.ports[qp.attributes.port].mtu : qp.attributes.mtu);
  const u64 longest = u64{1} << (datagram ? log_mtu : kLogMaxMessage);
  if (length > longest || (is_atomic(request.operation) && length != sizeof(u64))) [[unlikely]] {
    return worker.refuse({.cause = Cause::kTooLong, .address = longest, .length = length});
  }
  request.message_length = length;
  request.immediate = big_endian(control.imm);
  request.solicited = (control.fm_ce_se & MLX5_WQE_CTRL_SOLICITED) != 0;
  wqe.packets = packets_for(length, log_mtu);
  wqe.data.accessor = {&adapter, &qp, qp.config.pd,
                       has_reply_data(request.operation) ? Right::kLocalWrite : Right::kLocalRead};
  return Step::kDone;
}

[[gnu::flatten, gnu::noinline]] Step complete_send(Worker& worker, AdapterState& adapter,
                                                   const Qp& qp, u8 opcode, u32 length,
                                                   u8 syndrome) {
  Completion completion;
  completion.start(syndrome == 0 ? MLX5_CQE_REQ : MLX5_CQE_REQ_ERR, qp.config.user_index, opcode,
                   qp.number, qp.send.head);
  completion.cqe.byte_cnt = big_endian(length);
  completion.set_syndrome(syndrome);
  CqWriter writer(worker, adapter, adapter.cq(qp.config.send_cq));
  STEP(writer.open());
  return writer.publish(completion, {}, syndrome != 0);
}

Step retire(Worker& worker, AdapterState& adapter, Qp& qp, const SendWqe& wqe, u8 syndrome) {
  SendState& send = qp.send;
  if (wqe.signaled || syndrome != 0) {
    const u32 length = wqe.local || syndrome != 0 ? 0 : wqe.request.message_length;
    STEP(complete_send(worker, adapter, qp, wqe.opcode, length, syndrome));
  }
  send.head += wqe.blocks;
  send.head_psn = psn_add(send.head_psn, syndrome == 0 ? wqe.packets : send.delivered);
  send.delivered = 0;
  return Step::kDone;
}

}  // namespace uhca::model
