#include "model/transport/fast_path.h"

#include "model/transport/traffic.h"

namespace uhca::model {
namespace {

constexpr u32 kShortestMtu = 256;
constexpr Pace kFast = Pace::kFast;

// Does what with_cq() does, but takes no step at all for a biased claim.
template <Shape kShape, class Add>
UHCA_INLINE Step with_mapped_cq(Worker& worker, AdapterState& adapter, const MappedCq& mapped,
                                Add add) {
  Cq& cq = *mapped.cq;
  const bool biased = kShape == Shape::kShort || holds(worker, cq.claim);
  if (!biased) STEP(claim_cq(worker, adapter, cq));
  CqWriter writer(worker, cq, mapped.ring);
  const Step step = add(writer);
  if (!biased)
    step == Step::kDone ? conclude(worker, adapter, cq, writer.producer())
                        : release(worker, cq.claim);
  return step;
}

// Retires the signalled WQE at the head, which has been delivered.
template <Shape kShape>
[[gnu::noinline]] Step complete(Worker& worker, Connection& connection, Wqe wqe, u32 length) {
  const MappedCq& completions = connection.completions;
  if (kShape == Shape::kShort && !holds(worker, completions.cq->claim)) [[unlikely]]
    return complete<Shape::kAny>(worker, connection, wqe, length);

  Qp& qp = *connection.qp;
  const u16 blocks = wqe.blocks();  // The driver may overwrite the WQE once its CQE is visible.
  STEP(with_mapped_cq<kShape>(worker, *connection.adapter, completions,
                              [&](const auto& writer) __attribute__((always_inline)) {
                                return writer.add(
                                    send_cqe(qp, completions.user_index, wqe, length));
                              }));
  pass_head(qp.send, blocks, qp.send.delivered);
  return Step::kDone;
}

// The bytes have moved, but the PSN could not be stored. The general path will retire the WQE.
template <Operation kOperation>
[[gnu::cold, gnu::noinline]] Step record_late(Worker& worker, Connection& connection,
                                              Sequence after, u32 length) {
  record_execution(worker, *connection.responder, connection.receive_epoch, after);
  SendState& send = connection.qp->send;
  send.delivered = packets_for(length, connection.log_mtu);
  count_segment(send, fast_tally(send, kOperation),
                {kOperation, Extra::kNone, connection.frame, send.delivered, length});
  return Step::kRevoked;
}

template <Shape kShape, u8 kOpcode>
class PlainMessage {
 public:
  UHCA_INLINE PlainMessage(Worker& worker, Connection& connection, Wqe wqe)
      : worker_(worker), connection_(connection), wqe_(wqe) {}

  UHCA_INLINE Step send() {
    if (kShort && !is_short()) [[unlikely]]
      return send_plain<Shape::kAny, kOpcode>(worker_, connection_, wqe_);
    STEP(find_data());

    // Only a SEND may pass earlier ones that are still on the stage.
    const Sequence before = connection_.responder->sequence.load(std::memory_order_acquire);
    const Sequence seen = kOperation == Operation::kSend ? before.with_staged(false) : before;
    if (packets() > kSegmentPackets || !seen.idle_at(connection_.qp->send.head_psn)) [[unlikely]]
      return Step::kRefused;
    const Sequence after = before.after(packets(), 1);
    STEP(kReceives ? receive(before, after) : access(after));

    SendState& send = connection_.qp->send;
    count_segment(send, fast_tally(send, kOperation),
                  {kOperation, kExtra, connection_.frame, packets(), length_});
    if (wqe_.signaled()) {
      send.delivered = packets();
      return complete<Shape::kShort>(worker_, connection_, wqe_, length_);
    }
    send.head += kShort ? 1 : wqe_.blocks();
    send.head_psn = after.psn();
    return Step::kDone;
  }

 private:
  static constexpr Operation kOperation = verb_of(kOpcode)->operation;
  static constexpr Extra kExtra = verb_of(kOpcode)->extra;
  static constexpr WqeLayout kLayout{Transport::kRc, kOperation};
  static constexpr bool kShort = kShape == Shape::kShort;
  static constexpr bool kReads = kOperation == Operation::kRead;
  static constexpr bool kReceives = kOperation == Operation::kSend || kExtra != Extra::kNone;

  UHCA_INLINE u32 packets() const { return kShort ? 1 : packets_for(length_, connection_.log_mtu); }

  UHCA_INLINE bool is_short() const {
    if (wqe_.size() > MLX5_SEND_WQE_BB || wqe_.first_length(kLayout.data) > kShortestMtu)
      return false;
    const Inbox& inbox = connection_.inbox;
    return !kReceives || (inbox.source == ReceiveSource::kOwnQueue && !wqe_.solicited() &&
                          holds(worker_, inbox.completions.cq->claim));
  }

  UHCA_INLINE Step resolve(Region& region, Right right, u32 wire_key, u64 wire_address,
                           u8*& memory) {
    const u64 address = big_endian(wire_address);
    if (!region.holds(right, wire_key, address, length_)) [[unlikely]] {
      const Step step =
          learn_region(worker_, connection_, region, wire_key, address, {length_, right});
      if (step == Step::kDone) std::unreachable();
      return step;
    }
    memory = region.at(address);
    return Step::kDone;
  }

  // A WQE of several blocks may wrap around the ring, or have been announced only in part.
  UHCA_INLINE bool is_whole() const {
    const auto& ring = connection_.ring;
    return kShort || wqe_.size() <= MLX5_SEND_WQE_BB ||
           (wqe_.bytes + wqe_.size() <= ring.at(ring.mask) + MLX5_SEND_WQE_BB &&
            wqe_.blocks() <= backlog(connection_));
  }

  UHCA_INLINE Step find_data() {
    length_ = wqe_.first_length(kLayout.data);
    if (length_ == 0 || !is_whole()) [[unlikely]]
      return Step::kRefused;
    if (wqe_.is_inline(kLayout.data)) {
      data_ = wqe_.sole_inline_bytes(kLayout.data, length_);
      return data_ != nullptr && !kReads ? Step::kDone : Step::kRefused;
    }
    if (wqe_.size() != kLayout.data + sizeof(mlx5_wqe_data_seg)) [[unlikely]]
      return Step::kRefused;
    const auto& piece = wqe_.at<mlx5_wqe_data_seg>(kLayout.data);
    return resolve(connection_.local, kReads ? Right::kLocalWrite : Right::kLocalRead, piece.lkey,
                   piece.addr, data_);
  }

  UHCA_INLINE Step find_remote(u8*& memory) {
    const auto& remote = wqe_.at<mlx5_wqe_raddr_seg>(kLayout.remote);
    return resolve(connection_.remote, kReads ? Right::kRemoteRead : Right::kRemoteWrite,
                   remote.rkey, remote.raddr, memory);
  }

  UHCA_INLINE Step copy(u8* to, const u8* from) const {
    return kShort ? worker_.copy_short(to, from, length_) : worker_.copy<kFast>(to, from, length_);
  }

  UHCA_INLINE Step access(Sequence after) {
    u8* remote = nullptr;
    STEP(find_remote(remote));
    STEP(kReads ? copy(data_, remote) : copy(remote, data_));
    if (worker_.store<kFast>(connection_.responder->sequence, after) == Step::kDone) [[likely]]
      return Step::kDone;
    const Step step = record_late<kOperation>(worker_, connection_, after, length_);
    if (step == Step::kDone) std::unreachable();
    return step;
  }

  UHCA_INLINE Step find_receive(Posted& posted) const {
    const Inbox& inbox = connection_.inbox;
    Qp& qp = *connection_.responder;
    if (kShort || inbox.source == ReceiveSource::kOwnQueue)
      return peek_own_queue(worker_, qp, inbox.ring, posted);
    if (inbox.source != ReceiveSource::kSrq) return Step::kRefused;
    ReceiveCursor held{};
    const u8* wqe = nullptr;
    if (holds(worker_, inbox.srq->claim)) [[likely]] {
      STEP(take_from_srq(worker_, *connection_.peer, qp, *inbox.srq, inbox.ring, held, wqe));
    } else {
      const u8* taken = nullptr;  // This lets `wqe` stay in a register.
      STEP(claim_and_take(worker_, *connection_.peer, qp, *inbox.srq, taken));
      wqe = taken;
      held = qp.cursor.load(std::memory_order_acquire);
    }
    return peek_held(worker_, held, inbox.ring, posted, wqe);
  }

  UHCA_INLINE Step receive(Sequence before, Sequence after) {
    Inbox& inbox = connection_.inbox;
    Posted posted;
    STEP(find_receive(posted));

    u8* target = nullptr;
    const bool in_cqe = kOperation == Operation::kSend && length_ <= inbox.most_scattered;
    if constexpr (kOperation == Operation::kSend) {
      const auto& piece = *reinterpret_cast<const mlx5_wqe_data_seg*>(posted.scatter_list);
      if (segment_size(piece) < length_) [[unlikely]]
        return Step::kRefused;
      STEP(resolve(inbox.region, Right::kLocalWrite, piece.lkey, piece.addr, target));
      if (!in_cqe && inbox.region.reach > Reach::kPrivate)
        return stage(posted, target, before, after.with_staged(true));
    } else {
      STEP(find_remote(target));
    }
    if (!in_cqe) STEP(copy(target, data_));

    return with_receive_cq([&](const auto& writer) __attribute__((always_inline)) {
      Cqe cqe = describe(posted);
      cqe.payload = data_;
      cqe.carries_payload = in_cqe;
      return writer.add(cqe, connection_.responder, {before, after, posted.after});
    });
  }

  UHCA_INLINE Step stage(const Posted& posted, const u8* target, Sequence before, Sequence after) {
    const Inbox& inbox = connection_.inbox;
    if (inbox.region.reach != Reach::kRemote || inbox.stage.slots == 0 ||
        length_ > kMostStagedBytes)
      return Step::kRefused;
    return with_receive_cq([&](const auto& writer) __attribute__((always_inline)) {
      StageSlot& slot = inbox.stage.slot(writer.producer());
      const auto home = std::bit_cast<u64>(StagedPart{reinterpret_cast<u64>(target), length_});
      STEP(writer.check_unpolled(inbox.stage.slots - 1));
      STEP(worker_.store_words<kFast>(slot.parts.data(), home, 0));
      STEP(copy(slot.payload.data(), data_));
      Cqe cqe = describe(posted);
      cqe.withheld = true;
      STEP(writer.add(cqe, connection_.responder, {before, after, posted.after}));
      // The receiver's core still has the slots ahead, from their last lap.
      prefetch_to_write(&inbox.stage.slot(writer.producer() + 2), sizeof slot.parts + length_);
      return Step::kDone;
    });
  }

  template <class Add>
  UHCA_INLINE Step with_receive_cq(Add add) const {
    return with_mapped_cq<kShape>(worker_, *connection_.peer, connection_.inbox.completions, add);
  }

  UHCA_INLINE Cqe describe(const Posted& posted) const {
    const Inbox& inbox = connection_.inbox;
    return {.op_own = receive_op_own(kOperation, kExtra, !kShort && wqe_.solicited()),
            .wqe_counter = posted.counter,
            .qp = connection_.responder->number,
            .user_index = inbox.completions.user_index,
            .length = length_,
            .immediate = kExtra != Extra::kNone ? wqe_.immediate() : 0,
            .origin = &inbox.origin};
  }

  Worker& worker_;
  Connection& connection_;
  Wqe wqe_;
  u8* data_ = nullptr;
  u32 length_ = 0;
};

}  // namespace

template <Shape kShape, u8 kOpcode>
Step send_plain(Worker& worker, Connection& connection, Wqe wqe) {
  return PlainMessage<kShape, kOpcode>(worker, connection, wqe).send();
}

template Step send_plain<Shape::kShort, MLX5_OPCODE_RDMA_WRITE>(Worker&, Connection&, Wqe);
template Step send_plain<Shape::kShort, MLX5_OPCODE_SEND>(Worker&, Connection&, Wqe);
template Step send_plain<Shape::kShort, MLX5_OPCODE_RDMA_READ>(Worker&, Connection&, Wqe);
template Step send_plain<Shape::kShort, MLX5_OPCODE_SEND_IMM>(Worker&, Connection&, Wqe);
template Step send_plain<Shape::kShort, MLX5_OPCODE_RDMA_WRITE_IMM>(Worker&, Connection&, Wqe);

}  // namespace uhca::model
