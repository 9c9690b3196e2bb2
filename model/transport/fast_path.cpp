#include "model/transport/fast_path.h"

#include "model/transport/traffic.h"

namespace uhca::model {
namespace {

constexpr u32 kShortestMtu = 256;
constexpr Pace kFast = Pace::kFast;

// What is known of a message when the code is compiled. A short one has a WQE with one block of its
// own, is one packet at any MTU, and finds its receive in a QP's own queue and that queue's CQ
// biased. A datagram's address takes a further block.
enum class Shape : u8 { kShort, kAny };

template <Shape, Transport, u8 kOpcode>
[[gnu::noinline, gnu::flatten]] Step send_plain(Worker& worker, Connection& connection, Wqe wqe);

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
[[gnu::noinline, gnu::flatten]] Step complete(Worker& worker, Connection& connection, Wqe wqe,
                                              u32 length) {
  const MappedCq& completions = connection.completions;
  if (kShape == Shape::kShort && !holds(worker, completions.cq->claim)) [[unlikely]]
    return complete<Shape::kAny>(worker, connection, wqe, length);

  Qp& qp = *connection.qp;
  const u16 blocks = wqe.blocks();  // The driver may overwrite the WQE once its CQE is visible.
  STEP(with_mapped_cq<kShape>(
      worker, *connection.adapter, completions, [&](const auto& writer) UHCA_INLINE_LAMBDA {
        return writer.add(send_cqe(qp, completions.user_index, wqe, length));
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

// A GRH contains the payload's length, so a datagram of another length needs it encoded again.
[[gnu::noinline]] Step encode_header(Destination& to, u32 following) {
  to.header = encode_grh(to.grh, to.version, following);
  to.encoded_for = following;
  return Step::kAgain;
}

// RC stands for UC too, whose responder grants no right to read or to an atomic.
template <Shape kShape, Transport kTransport, u8 kOpcode>
class PlainMessage {
 public:
  UHCA_INLINE PlainMessage(Worker& worker, Connection& connection, Wqe wqe)
      : worker_(worker), connection_(connection), wqe_(wqe) {}

  UHCA_INLINE Step send() {
    if (kDatagram && !(is_whole() && connection_.destination.is_named_by(wqe_))) [[unlikely]]
      return Step::kRefused;
    if (kShort && !is_short()) [[unlikely]]
      return send_plain<Shape::kAny, kTransport, kOpcode>(worker_, connection_, wqe_);
    STEP(find_data());
    u32 next_psn = 0;
    STEP(kDatagram ? send_datagram(next_psn) : send_connected(next_psn));

    SendState& send = connection_.qp->send;
    if (wqe_.signaled()) {
      send.delivered = packets();
      return complete<Shape::kShort>(worker_, connection_, wqe_, length_);
    }
    send.head += kShort ? kShortBlocks : wqe_.blocks();
    send.head_psn = next_psn;
    return Step::kDone;
  }

 private:
  static constexpr Operation kOperation = verb_of(kOpcode)->operation;
  static constexpr Extra kExtra = verb_of(kOpcode)->extra;
  static constexpr WqeLayout kLayout{kTransport, kOperation};
  static constexpr bool kShort = kShape == Shape::kShort;
  static constexpr bool kDatagram = kTransport == Transport::kUd;
  static constexpr bool kFetches = has_reply_data(kOperation);
  static constexpr bool kReceives = kOperation == Operation::kSend || kExtra != Extra::kNone;
  static constexpr u32 kShortBlocks = kDatagram ? 2 : 1;
  static constexpr u32 kHeaderRoom = kDatagram ? kGrhBytes : 0;  // A receive starts with it.

  UHCA_INLINE u32 packets() const {
    return kShort || kDatagram ? 1 : packets_for(length_, connection_.log_mtu);
  }
  UHCA_INLINE Segment segment() const {
    return {kOperation, kExtra, connection_.frame, packets(), length_};
  }
  // This many bytes of the header's room are written.
  UHCA_INLINE u32 header_bytes() const {
    return kDatagram ? kHeaderRoom - connection_.destination.skipped : 0;
  }

  UHCA_INLINE Step send_connected(u32& next_psn) {
    // Only a SEND may pass earlier ones that are still on the stage.
    const Sequence before = connection_.responder->sequence.load(std::memory_order_acquire);
    const Sequence seen = kOperation == Operation::kSend ? before.with_staged(false) : before;
    if (packets() > kSegmentPackets || !seen.idle_at(connection_.qp->send.head_psn)) [[unlikely]]
      return Step::kRefused;
    const Sequence after = before.after(packets(), 1);
    if constexpr (kReceives) {
      STEP(receive(before, after, [&](auto add) UHCA_INLINE_LAMBDA { return with_cq(add); }));
    } else {
      STEP(is_atomic(kOperation) ? modify(before, after) : access(after));
    }
    SendState& send = connection_.qp->send;
    count_segment(send, fast_tally(send, kOperation), segment());
    next_psn = after.psn();
    return Step::kDone;
  }

  // Any number of senders share the responder's queue, so the claim covers the choice of WQE too.
  UHCA_INLINE Step send_datagram(u32& next_psn) {
    Destination& to = connection_.destination;
    if (length_ > to.longest) [[unlikely]]
      return Step::kRefused;
    if (const u32 following = bytes_after_grh(kExtra, length_);
        header_bytes() != 0 && to.encoded_for != following) [[unlikely]] {
      return encode_header(to, following);
    }
    STEP(with_cq([&](const auto& writer) UHCA_INLINE_LAMBDA {
      const Sequence before = connection_.responder->sequence.load(std::memory_order_acquire);
      return receive(before, before.after(0, 1),
                     [&](auto add) UHCA_INLINE_LAMBDA { return add(writer); });
    }));
    to.tally->packets.add(1);
    to.tally->bytes.add(segment().datagram_bytes());
    next_psn = psn_add(connection_.qp->send.head_psn, 1);
    return Step::kDone;
  }

  UHCA_INLINE bool is_short() const {
    if (wqe_.size() > kShortBlocks * MLX5_SEND_WQE_BB ||
        wqe_.first_length(kLayout.data) > kShortestMtu) {
      return false;
    }
    const Inbox& inbox = connection_.inbox;
    return !kReceives || (inbox.source == ReceiveSource::kOwnQueue && !wqe_.solicited() &&
                          holds(worker_, inbox.completions.cq->claim));
  }

  UHCA_INLINE Step resolve(Region& region, u32 wire_key, u64 address, Access access, u8*& memory) {
    if (!region.holds(access.right, wire_key, address, access.size)) [[unlikely]] {
      const Step step = learn_region(worker_, connection_, region, wire_key, address, access);
      if (step == Step::kDone) std::unreachable();
      return step;
    }
    memory = region.at(address);
    return Step::kDone;
  }

  // A WQE of several blocks may wrap around the ring, or have been announced only in part.
  UHCA_INLINE bool is_whole() const {
    if (wqe_.size() <= MLX5_SEND_WQE_BB) return !kDatagram;
    const auto& ring = connection_.ring;
    return wqe_.bytes + wqe_.size() <= ring.at(ring.mask) + MLX5_SEND_WQE_BB &&
           wqe_.blocks() <= backlog(connection_);
  }

  UHCA_INLINE Step find_data() {
    length_ = wqe_.first_length(kLayout.data);
    if (length_ == 0 || !(kShort || kDatagram || is_whole())) [[unlikely]]
      return Step::kRefused;
    if (wqe_.is_inline(kLayout.data)) {
      data_ = wqe_.sole_inline_bytes(kLayout.data, length_);
      return data_ != nullptr && !kFetches ? Step::kDone : Step::kRefused;
    }
    if (wqe_.size() != kLayout.data + sizeof(mlx5_wqe_data_seg)) [[unlikely]]
      return Step::kRefused;
    const auto& piece = wqe_.at<mlx5_wqe_data_seg>(kLayout.data);
    return resolve(connection_.local, piece.lkey, big_endian(u64{piece.addr}),
                   {length_, kFetches ? Right::kLocalWrite : Right::kLocalRead}, data_);
  }

  UHCA_INLINE u64 remote_address() const {
    return big_endian(u64{wqe_.at<mlx5_wqe_raddr_seg>(kLayout.remote).raddr});
  }
  UHCA_INLINE Step find_remote(u64 address, u8*& memory) {
    constexpr Right kRight = is_atomic(kOperation) ? Right::kRemoteAtomic
                             : kFetches            ? Right::kRemoteRead
                                                   : Right::kRemoteWrite;
    return resolve(connection_.remote, wqe_.at<mlx5_wqe_raddr_seg>(kLayout.remote).rkey, address,
                   {length_, kRight}, memory);
  }

  UHCA_INLINE Step copy(u8* to, const u8* from) const {
    return kShort ? worker_.copy_short(to, from, length_) : worker_.copy<kFast>(to, from, length_);
  }

  // Copies a datagram's GRH, if it has one, and the payload after it.
  UHCA_INLINE Step copy_message(u8* to) const {
    if constexpr (kDatagram) {
      if (header_bytes() != 0)
        STEP(worker_.copy_short(to, connection_.destination.header.data(), kHeaderRoom));
    }
    return copy(to + header_bytes(), data_);
  }

  UHCA_INLINE Step access(Sequence after) {
    u8* remote = nullptr;
    STEP(find_remote(remote_address(), remote));
    STEP(kFetches ? copy(data_, remote) : copy(remote, data_));
    if (worker_.store<kFast>(connection_.responder->sequence, after) == Step::kDone) [[likely]]
      return Step::kDone;
    const Step step = record_late<kOperation>(worker_, connection_, after, length_);
    if (step == Step::kDone) std::unreachable();
    return step;
  }

  // Once the atomic is on record, the general path takes it for a duplicate and gives its result.
  UHCA_INLINE Step modify(Sequence before, Sequence after) {
    const u64 address = remote_address();
    u8* remote = nullptr;
    STEP(find_remote(address, remote));
    if (length_ != sizeof(u64) || (address | reinterpret_cast<u64>(remote)) % sizeof(u64) != 0)
        [[unlikely]] {
      return Step::kRefused;
    }
    const auto& operands = wqe_.at<mlx5_wqe_atomic_seg>(kLayout.operands);
    u64& word = *reinterpret_cast<u64*>(remote);
    const u64 original = std::atomic_ref(word).load();
    STEP(worker_.exchange(word, original,
                          after_atomic(kOperation, original, big_endian(u64{operands.swap_add}),
                                       big_endian(u64{operands.compare}))));
    Qp& responder = *connection_.responder;
    STEP(record_atomic(worker_, responder, connection_.receive_epoch, responder.atomics[0],
                       {original, before.psn() + 1}, after));
    return worker_.copy(data_, &original, sizeof original);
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

  // `with_writer(add)` calls `add(writer)` with the claim of the receive's CQ.
  template <class WithWriter>
  UHCA_INLINE Step receive(Sequence before, Sequence after, WithWriter with_writer) {
    Inbox& inbox = connection_.inbox;
    Posted posted;
    STEP(find_receive(posted));

    u8* target = nullptr;
    const bool in_cqe =
        kOperation == Operation::kSend && !kDatagram && length_ <= inbox.most_scattered;
    if constexpr (kOperation == Operation::kSend) {
      const auto& piece = *reinterpret_cast<const mlx5_wqe_data_seg*>(posted.scatter_list);
      if (segment_size(piece) < kHeaderRoom + length_) [[unlikely]]
        return Step::kRefused;
      const u64 start = big_endian(u64{piece.addr}) + (kHeaderRoom - header_bytes());
      STEP(resolve(inbox.region, piece.lkey, start, {header_bytes() + length_, Right::kLocalWrite},
                   target));
      if (!in_cqe && inbox.region.reach > Reach::kPrivate)
        return stage(posted, target, {before, after.with_staged(true), posted.after}, with_writer);
    } else {
      STEP(find_remote(remote_address(), target));
    }
    if (!in_cqe) STEP(copy_message(target));

    return with_writer([&](const auto& writer) UHCA_INLINE_LAMBDA {
      Cqe cqe = describe(posted);
      cqe.payload = data_;
      cqe.carries_payload = in_cqe;
      return writer.add(cqe, connection_.responder, {before, after, posted.after});
    });
  }

  template <class WithWriter>
  UHCA_INLINE Step stage(const Posted& posted, const u8* target, Receipt receipt,
                         WithWriter with_writer) {
    const Inbox& inbox = connection_.inbox;
    const u32 size = header_bytes() + length_;
    if (inbox.region.reach != Reach::kRemote || inbox.stage.slots == 0 || size > kMostStagedBytes)
      return Step::kRefused;
    return with_writer([&](const auto& writer) UHCA_INLINE_LAMBDA {
      StageSlot& slot = inbox.stage.slot(writer.producer());
      const auto home = std::bit_cast<u64>(StagedPart{reinterpret_cast<u64>(target), size});
      STEP(writer.check_unpolled(inbox.stage.slots - 1));
      STEP(worker_.store_words<kFast>(slot.parts.data(), home, 0));
      STEP(copy_message(slot.payload.data()));
      Cqe cqe = describe(posted);
      cqe.withheld = true;
      STEP(writer.add(cqe, connection_.responder, receipt));
      // The receiver's core still has the slots ahead, from their last lap.
      prefetch_to_write(&inbox.stage.slot(writer.producer() + 2), sizeof slot.parts + size);
      return Step::kDone;
    });
  }

  template <class Add>
  UHCA_INLINE Step with_cq(Add add) const {
    return with_mapped_cq<kShape>(worker_, *connection_.peer, connection_.inbox.completions, add);
  }

  UHCA_INLINE Cqe describe(const Posted& posted) const {
    const Inbox& inbox = connection_.inbox;
    return {.op_own = receive_op_own(kOperation, kExtra, !kShort && wqe_.solicited()),
            .wqe_counter = posted.counter,
            .qp = connection_.responder->number,
            .user_index = inbox.completions.user_index,
            .length = kHeaderRoom + length_,
            .immediate = kExtra != Extra::kNone ? wqe_.immediate() : 0,
            .origin = &inbox.origin};
  }

  Worker& worker_;
  Connection& connection_;
  Wqe wqe_;
  u8* data_ = nullptr;
  u32 length_ = 0;
};

template <Shape kShape, Transport kTransport, u8 kOpcode>
Step send_plain(Worker& worker, Connection& connection, Wqe wqe) {
  return PlainMessage<kShape, kTransport, kOpcode>(worker, connection, wqe).send();
}

template <Transport kTransport, u8... kOpcodes>
constexpr std::array<PlainSender*, kPlainOpcodes> senders_of() {
  std::array<PlainSender*, kPlainOpcodes> senders{};
  senders.fill([](Worker&, Connection&, Wqe) { return Step::kRefused; });
  ((senders[kOpcodes] = send_plain<Shape::kShort, kTransport, kOpcodes>), ...);
  return senders;
}

}  // namespace

constinit const std::array<std::array<PlainSender*, kPlainOpcodes>, 2> kPlainSenders{
    senders_of<Transport::kRc, MLX5_OPCODE_SEND, MLX5_OPCODE_SEND_IMM, MLX5_OPCODE_RDMA_WRITE,
               MLX5_OPCODE_RDMA_WRITE_IMM, MLX5_OPCODE_RDMA_READ, MLX5_OPCODE_ATOMIC_CS,
               MLX5_OPCODE_ATOMIC_FA>(),
    senders_of<Transport::kUd, MLX5_OPCODE_SEND, MLX5_OPCODE_SEND_IMM>()};

}  // namespace uhca::model
