#include "model/engine/express.h"

#include "model/engine/queues/send_queue.h"
#include "model/engine/traffic.h"

namespace uhca::model {
namespace {

// One WQE with one piece of data, of at most a segment.
class PlainMessage {
 public:
  PlainMessage(Worker& worker, const Lane& lane, SendState& send, const u8* wqe, u32 size)
      : worker_(worker), lane_(lane), send_(send), wqe_(wqe), size_(size) {}

  // True once it has been executed.
  template <Operation kOperation, Extra kExtra = Extra::kNone>
  bool deliver() {
    constexpr u32 kHeaders = kOperation == Operation::kSend ? 16 : 32;
    constexpr bool kRead = kOperation == Operation::kRead;
    if (!find_data(kHeaders, kRead ? Right::kLocalWrite : Right::kLocalRead)) return false;
    const u32 packets = packets_for(length_, lane_.log_mtu);

    const Sequence before = lane_.responder->sequence.load(std::memory_order_acquire);
    if (packets > kSegmentPackets || before.psn != send_.head_psn ||
        before.open != Sequence::Open::kNone) [[unlikely]] {
      return false;
    }
    const Sequence after{.psn = psn_add(before.psn, packets), .msn = psn_add(before.msn, 1)};

    bool done = false;
    if constexpr (kOperation == Operation::kSend || kExtra != Extra::kNone) {
      done = receive<kOperation, kExtra>(before, after);
    } else {
      done = access<kRead>() && worker_.store(lane_.responder->sequence, after) == Step::kDone;
    }
    if (!done) [[unlikely]]
      return false;
    count_segment(send_, {kOperation, lane_.frame, extended_bytes(kOperation, true, kExtra),
                          packets, length_});
    packets_ = packets;
    return true;
  }

  u32 length() const { return length_; }
  u32 packets() const { return packets_; }

 private:
  // Null unless the key is cached, and its memory is mapped in this process.
  u8* memory(u32 adapter, u32 pd, Right right, u32 key, u64 address) const {
    const Translation* cached =
        cached_translation(worker_, lane_.generation, adapter, pd, right, key, address, length_);
    if (cached == nullptr || cached->extent.reach > Reach::kPrivate) [[unlikely]]
      return nullptr;
    return cached->extent.address + (address - cached->start);
  }

  bool find_data(u32 headers, Right right) {
    if (size_ <= headers) [[unlikely]]
      return false;
    const u8* segment = wqe_ + headers;
    const u32 count = load_be<u32>(segment);
    length_ = count & ~MLX5_INLINE_SEG;
    if ((count & MLX5_INLINE_SEG) != 0) {
      data_ = const_cast<u8*>(segment) + sizeof count;
      return right == Right::kLocalRead && length_ - 1 < size_ - headers - sizeof count;
    }
    data_ = memory(lane_.local_adapter, lane_.local_pd, right, load_be<u32>(segment + 4),
                   load_be<u64>(segment + 8));
    return data_ != nullptr && length_ != 0 && size_ == headers + sizeof(mlx5_wqe_data_seg);
  }

  template <bool kRead>
  bool access() const {
    if (!(kRead ? lane_.may_read : lane_.may_write)) [[unlikely]]
      return false;
    u8* remote = memory(lane_.remote_adapter, lane_.remote_pd,
                        kRead ? Right::kRemoteRead : Right::kRemoteWrite, load_be<u32>(wqe_ + 24),
                        load_be<u64>(wqe_ + 16));
    return remote != nullptr &&
           worker_.copy(kRead ? data_ : remote, kRead ? remote : data_, length_) == Step::kDone;
  }

  template <Operation kOperation, Extra kExtra>
  bool receive(Sequence before, Sequence after) const {
    Qp& responder = *lane_.responder;
    Receive receive;
    if (next_receive(worker_, *lane_.peer, responder, lane_.srq, receive) != Step::kDone)
      return false;

    const auto& control = *reinterpret_cast<const mlx5_wqe_ctrl_seg*>(wqe_);
    const bool solicited = (control.fm_ce_se & MLX5_WQE_CTRL_SOLICITED) != 0;
    Completion completion;
    describe_receive(completion, responder, receive, lane_.origin,
                     {kOperation, kExtra, solicited, big_endian(control.imm), length_});
    if (!(kOperation == Operation::kSend ? scatter(receive, completion) : access<false>()))
      return false;

    CqWriter writer(worker_, *lane_.peer, *lane_.cq);
    return writer.open() == Step::kDone &&
           writer.publish(completion, {responder.number, before, after, receive.after},
                          solicited) == Step::kDone;
  }

  bool scatter(const Receive& receive, Completion& completion) const {
    const mlx5_wqe_data_seg& first = *receive.buffer.segments;
    if (receive.buffer.count == 0 || segment_size(first) < length_) [[unlikely]]
      return false;
    const u32 key = big_endian(first.lkey);
    const u64 address = big_endian(u64{first.addr});
    const u32 pd = receive.buffer.accessor.pd;
    if (fits_in_cqe(*lane_.responder, *lane_.cq, length_)) {
      // The key must be good, though its memory need not be within this process's reach.
      std::memcpy(completion.scatter(length_), data_, length_);
      return cached_translation(worker_, lane_.generation, lane_.remote_adapter, pd,
                                Right::kLocalWrite, key, address, length_) != nullptr;
    }
    u8* target = memory(lane_.remote_adapter, pd, Right::kLocalWrite, key, address);
    return target != nullptr && worker_.copy(target, data_, length_) == Step::kDone;
  }

  Worker& worker_;
  const Lane& lane_;
  SendState& send_;
  const u8* wqe_;
  u32 size_;
  u8* data_ = nullptr;
  u32 length_ = 0;
  u32 packets_ = 0;
};

}  // namespace

template <Operation kOperation, Extra kExtra>
[[gnu::flatten, gnu::noinline]] bool send_plain(Worker& worker, const Lane& lane, const u8* wqe) {
  Qp& qp = *lane.qp;
  SendState& send = qp.send;
  const u64 control = load_be<u64>(wqe);
  const u32 size = (control & 0x3f) * 16;
  const u32 blocks = (size + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB;
  constexpr u64 kCounterAndQp = 0x00ffff00'ffffff00;
  if ((control & kCounterAndQp) != (u64{send.head} << 40 | lane.number << 8) ||
      wqe + size > lane.ring_end) [[unlikely]] {
    return false;
  }

  PlainMessage message(worker, lane, send, wqe, size);
  if (!message.deliver<kOperation, kExtra>()) [[unlikely]]
    return false;
  if ((wqe[offsetof(mlx5_wqe_ctrl_seg, fm_ce_se)] & MLX5_WQE_CTRL_CQ_UPDATE) != 0 &&
      complete_send(worker, *lane.adapter, qp, control >> 32, message.length(), 0) != Step::kDone)
      [[unlikely]] {
    send.delivered = message.packets();
    return false;
  }
  send.head += blocks;
  send.head_psn = psn_add(send.head_psn, message.packets());
  return true;
}

template bool send_plain<Operation::kWrite, Extra::kNone>(Worker&, const Lane&, const u8*);
template bool send_plain<Operation::kSend, Extra::kNone>(Worker&, const Lane&, const u8*);
template bool send_plain<Operation::kRead, Extra::kNone>(Worker&, const Lane&, const u8*);
template bool send_plain<Operation::kSend, Extra::kImmediate>(Worker&, const Lane&, const u8*);
template bool send_plain<Operation::kWrite, Extra::kImmediate>(Worker&, const Lane&, const u8*);

void open_lane(Worker& worker, u64 generation, AdapterState& adapter, Qp& qp, AdapterState& peer,
               Qp& responder, const Request& request) {
  if (worker.lanes == nullptr ||
      (request.transport != Transport::kRc && request.transport != Transport::kUc)) {
    return;
  }
  Lane& lane = worker.lanes[qp.number % kLanes];
  if (lane.qp == &qp && lane.generation == generation) return;
  const u8* ring = direct_address(worker, qp.ring.direct);
  auto* record = reinterpret_cast<u32*>(direct_address(worker, qp.record.direct));
  if (ring == nullptr || record == nullptr) return;

  Srq* srq = srq_for(peer, responder, {});
  ring += qp.send_queue_offset;
  lane = {.adapter = &adapter,
          .number = qp.number,
          .uar = qp.config.uar,
          .qp = &qp,
          .generation = generation,
          .ring = ring,
          .ring_end = ring + (u64{MLX5_SEND_WQE_BB} << qp.config.log_sq_size),
          .record = record + MLX5_SND_DBR,
          .peer = &peer,
          .responder = &responder,
          .srq = srq,
          .cq = &receive_cq_for(peer, responder, srq),
          .origin = origin_of(peer, responder, request),
          .block_mask = (1U << qp.config.log_sq_size) - 1,
          .local_adapter = adapter.index,
          .local_pd = qp.config.pd,
          .remote_adapter = peer.index,
          .remote_pd = responder.config.pd,
          .frame = frame_bytes(request.grh != nullptr),
          .log_mtu = log_mtu_bytes(qp.attributes.mtu),
          .may_write = responder.attributes.remote_write,
          .may_read = responder.attributes.remote_read && reliable(request.transport)};
}

}  // namespace uhca::model
