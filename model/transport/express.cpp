#include "model/transport/express.h"

#include "model/transport/cq_entry.h"
#include "model/transport/traffic.h"

namespace uhca::model {
namespace {

constexpr u32 kShortestMtu = 256;

// Sequence and ReceiveCursor are handled as whole words here, for which the compiler makes shorter
// code. A Sequence has its PSN in the low half and its MSN in the high one.
constexpr u64 kOneMessage = u64{1} << 32;
constexpr u64 kStagedBit = u64{1} << 31;
constexpr u64 kSequenceBits = u64{kPsnMask} << 32 | kStagedBit | kPsnMask;
static_assert(std::bit_cast<u64>(ReceiveCursor{.taken = 1, .index = 2, .srq = 3, .holding = 4}) ==
              0x4'0003'0002'0001);
static_assert(std::bit_cast<u64>(SrqCursor{.head = 1, .taken = 2, .posted = 3}) == 0x3'0002'0001);

u32 wqe_bytes(const u8* wqe) { return (wqe[7] & 0x3f) * 16; }
u16 wqe_blocks(const u8* wqe) { return (wqe_bytes(wqe) + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB; }
u8 wqe_flags(const u8* wqe) { return wqe[offsetof(mlx5_wqe_ctrl_seg, fm_ce_se)]; }

u32 wire_word(const u8* at) { return big_endian(load_be<u32>(at)); }

struct Access {
  u32 size;
  Right right;
};

[[gnu::cold, gnu::noinline]] Progress learn(Worker& worker, Lane& lane, Region& region,
                                            const u8* key, u64 address, Access access) {
  return learn_region(worker, lane, region, access.right, wire_word(key), address, access.size)
             ? Progress::kAgain
             : Progress::kStuck;
}

// The bytes have moved, and the PSN could not be stored. The requester will retire the WQE.
template <Operation kOperation>
[[gnu::cold, gnu::noinline]] Progress record_late(Worker& worker, Lane& lane, u64 after,
                                                  u32 length) {
  record_execution(worker, *lane.responder, lane.receive_epoch, std::bit_cast<Sequence>(after));
  SendState& send = lane.qp->send;
  send.delivered = packets_for(length, lane.log_mtu);
  count_segment(send, {kOperation, lane.frame, extended_bytes(kOperation, true, Extra::kNone),
                       send.delivered, length});
  return Progress::kStuck;
}

// Calls `append`, with the CQ's claim. A short message has found that kept. A kept claim
// needs no look at the CQ's arming, because arming has the daemon recall it.
template <Shape kShape, class Append>
UHCA_INLINE bool with_claim(Worker& worker, AdapterState& adapter, const CqView& view,
                            bool solicited, Append append) {
  if (kShape == Shape::kShort || holds_claim(worker, view.cq->claim)) return append();
  CqWriter writer(worker, adapter, *view.cq);
  if (writer.open() != Step::kDone) return false;
  if (!append()) {
    writer.close();
    return false;
  }
  writer.conclude(solicited);
  return true;
}

// Writes the CQE of the delivered WQE at the head, and moves the head on.
template <Shape kShape>
[[gnu::noinline]] Progress complete(Worker& worker, Lane& lane, const u8* wqe, u32 length) {
  if (kShape == Shape::kShort && !holds_claim(worker, lane.completions.cq->claim)) [[unlikely]]
    return complete<Shape::kAny>(worker, lane, wqe, length);

  Qp& qp = *lane.qp;
  const auto append = [&]() __attribute__((always_inline)) {
    static constexpr std::array<u8, 32> kNothing{};
    CqEntry entry(worker, lane.completions);
    if (!entry.make_room(lane.completions.size) || !entry.commit_nothing() ||
        !entry.start_with(kNothing) ||
        !entry.publish({0, length, u32{wqe[3]} << 24 | qp.number, qp.send.head, MLX5_CQE_REQ << 4}))
        [[unlikely]] {
      return false;
    }
    if (!entry.count()) [[unlikely]]
      worker.forfeit();  // The claim's next holder counts the CQE.
    return true;
  };
  // Once the CQE is visible, the driver may overwrite the WQE.
  const u16 blocks = wqe_blocks(wqe);
  if (!with_claim<kShape>(worker, *lane.adapter, lane.completions, false, append)) [[unlikely]]
    return Progress::kStuck;
  qp.send.head += blocks;
  qp.send.head_psn = psn_add(qp.send.head_psn, std::exchange(qp.send.delivered, 0));
  return Progress::kSent;
}

// Returns from the enclosing function unless the message is on its way.
#define PROCEED(...)                                                                     \
  if (const Progress progress = (__VA_ARGS__); progress != Progress::kSent) [[unlikely]] \
  return progress

template <Shape kShape, Operation kOperation, Extra kExtra>
class PlainMessage {
 public:
  UHCA_INLINE PlainMessage(Worker& worker, Lane& lane, const u8* wqe)
      : worker_(worker), lane_(lane), wqe_(wqe) {}

  UHCA_INLINE Progress send() {
    if (kShort && !is_short()) [[unlikely]]
      return send_plain<Shape::kAny, kOperation, kExtra>(worker_, lane_, wqe_);
    PROCEED(find_data());

    // One comparison says that the PSN is the expected one, and that no message is open. For
    // an RDMA operation it also says that no earlier SEND is still on the stage.
    const u64 before =
        std::bit_cast<u64>(lane_.responder->sequence.load(std::memory_order_acquire));
    const u32 expected = kOperation == Operation::kSend ? before & ~kStagedBit : before;
    if (packets() > kSegmentPackets || expected != lane_.qp->send.head_psn) [[unlikely]] {
      return Progress::kStuck;
    }
    const u64 after = (before + packets() + kOneMessage) & kSequenceBits;
    PROCEED(kReceives ? receive(before, after) : access(after));

    SendState& send = lane_.qp->send;
    count_segment(send, shape());
    if ((wqe_flags(wqe_) & MLX5_WQE_CTRL_CQ_UPDATE) != 0) {
      send.delivered = packets();
      return complete<Shape::kShort>(worker_, lane_, wqe_, length_);
    }
    send.head += kShort ? 1 : wqe_blocks(wqe_);
    send.head_psn = kOperation == Operation::kSend ? after & kPsnMask : after;
    return Progress::kSent;
  }

 private:
  static constexpr bool kShort = kShape == Shape::kShort;
  static constexpr bool kReads = kOperation == Operation::kRead;
  static constexpr bool kReceives = kOperation == Operation::kSend || kExtra != Extra::kNone;
  static constexpr u32 kHeaderBytes = kOperation == Operation::kSend ? 16 : 32;

  UHCA_INLINE u32 byte_count() const { return load_be<u32>(wqe_ + kHeaderBytes); }
  UHCA_INLINE bool solicited() const {
    return !kShort && (wqe_flags(wqe_) & MLX5_WQE_CTRL_SOLICITED) != 0;
  }

  UHCA_INLINE u32 packets() const { return kShort ? 1 : packets_for(length_, lane_.log_mtu); }
  UHCA_INLINE SegmentShape shape() const {
    return {kOperation, lane_.frame, extended_bytes(kOperation, true, kExtra), packets(), length_};
  }

  UHCA_INLINE bool is_short() const {
    if (wqe_bytes(wqe_) > MLX5_SEND_WQE_BB || (byte_count() & ~MLX5_INLINE_SEG) > kShortestMtu)
      return false;
    return !kReceives || (lane_.inbox.kind == Inbox::Kind::kOwnQueue &&
                          (wqe_flags(wqe_) & MLX5_WQE_CTRL_SOLICITED) == 0 &&
                          holds_claim(worker_, lane_.inbox.completions.cq->claim));
  }

  // `segment` is a data segment, or for the remote rights a remote address segment.
  UHCA_INLINE Progress resolve(Region& region, Right right, const u8* segment, u8*& memory) {
    const bool remote = right == Right::kRemoteRead || right == Right::kRemoteWrite;
    const u8* key =
        segment + (remote ? offsetof(mlx5_wqe_raddr_seg, rkey) : offsetof(mlx5_wqe_data_seg, lkey));
    const u64 where = load_be<u64>(segment + (remote ? 0 : offsetof(mlx5_wqe_data_seg, addr)));
    if (!region.holds(right, wire_word(key), where, length_)) [[unlikely]]
      return learn(worker_, lane_, region, key, where, {length_, right});
    memory = region.at(where);
    return Progress::kSent;
  }

  UHCA_INLINE Progress find_data() {
    const u32 size = wqe_bytes(wqe_);
    const u8* segment = wqe_ + kHeaderBytes;
    const u8* ring_end = lane_.ring + (u64{lane_.block_mask} + 1) * MLX5_SEND_WQE_BB;
    length_ = byte_count() & ~MLX5_INLINE_SEG;
    if (length_ == 0 || (!kShort && wqe_ + size > ring_end)) [[unlikely]]
      return Progress::kStuck;
    if (length_ != byte_count()) {
      data_ = const_cast<u8*>(segment) + sizeof(mlx5_wqe_inl_data_seg);
      const bool whole = kHeaderBytes + sizeof(mlx5_wqe_inl_data_seg) + length_ <= size;
      return whole && !kReads ? Progress::kSent : Progress::kStuck;
    }
    if (size != kHeaderBytes + sizeof(mlx5_wqe_data_seg)) [[unlikely]]
      return Progress::kStuck;
    return resolve(lane_.local, kReads ? Right::kLocalWrite : Right::kLocalRead, segment, data_);
  }

  UHCA_INLINE Progress copy(u8* to, const u8* from) const {
    const Guard& guard = worker_.guard();
    const Guarded result = kShort ? guarded_copy_short(guard, to, from, length_)
                                  : guarded_copy(guard, to, from, length_);
    return result == Guarded::kDone ? Progress::kSent : Progress::kStuck;
  }

  UHCA_INLINE Progress find_remote(u8*& remote) {
    return resolve(lane_.remote, kReads ? Right::kRemoteRead : Right::kRemoteWrite,
                   wqe_ + sizeof(mlx5_wqe_ctrl_seg), remote);
  }

  UHCA_INLINE Progress access(u64 after) {
    u8* remote = nullptr;
    PROCEED(find_remote(remote));
    PROCEED(kReads ? copy(data_, remote) : copy(remote, data_));
    if (guarded_store(worker_.guard(), &lane_.responder->sequence, after) != Guarded::kDone)
        [[unlikely]]
      return record_late<kOperation>(worker_, lane_, after, length_);
    return Progress::kSent;
  }

  // The receive WQE that the message takes.
  struct Posted {
    const u8* segment;  // its first
    u16 counter;
    u64 cursor;  // the QP's, once it has completed
  };

  [[gnu::noinline]] static bool find_shared_receive(Worker& worker, const Lane& lane,
                                                    Posted& posted) {
    Receive receive;
    if (next_receive(worker, *lane.peer, *lane.responder, lane.inbox.srq, receive) != Step::kDone)
      return false;
    posted = {reinterpret_cast<const u8*>(receive.buffer.segments), receive.counter,
              std::bit_cast<u64>(receive.after)};
    return receive.buffer.count != 0;
  }

  // The stores of take_head(), for an SRQ whose claim is kept and whose limit is not near. After a
  // false, next_receive() finishes or repeats them.
  UHCA_INLINE bool take_from_kept_srq(Posted& posted) const {
    const Inbox& inbox = lane_.inbox;
    Srq& srq = *inbox.srq;
    Qp& qp = *lane_.responder;
    const u64 before = std::bit_cast<u64>(qp.cursor.load(std::memory_order_acquire));
    const u64 cursor = std::bit_cast<u64>(srq.cursor.load(std::memory_order_acquire));
    const u16 head = cursor;
    const u16 taken = cursor >> 16;
    const u16 known = cursor >> 32;
    if (!holds_claim(worker_, srq.claim) || before >> 48 != 0 ||
        static_cast<u16>(known - taken) <= srq.limit.load(std::memory_order_relaxed)) {
      return false;
    }
    const u8* wqe = inbox.ring + (u32{head} << inbox.log_stride & inbox.byte_mask);
    const u16 next = load_be<u16>(wqe + offsetof(mlx5_wqe_srq_next_seg, next_wqe_index));
    __builtin_prefetch(inbox.ring + (u32{next} << inbox.log_stride & inbox.byte_mask));

    const u64 moved = u64{known} << 32 | u32{static_cast<u16>(taken + 1)} << 16 | next;
    posted = {wqe + sizeof(mlx5_wqe_srq_next_seg), head, static_cast<u16>(before + 1)};
    const u64 holding =
        u64{1} << 48 | u64{raw(qp.config.srq)} << 32 | u32{head} << 16 | posted.cursor;
    const Guard& guard = worker_.guard();
    // The commit's cursor goes first, so that a half-written commit never looks like the last one.
    if (guarded_store(guard, &srq.commit.cursor, moved) != Guarded::kDone ||
        guarded_store_four(guard, &srq.commit, u64{lane_.receive_epoch} << 32 | qp.number, moved,
                           before, holding) != Guarded::kDone ||
        guarded_store(guard, &srq.cursor, moved) != Guarded::kDone) [[unlikely]] {
      return false;
    }
    return worker_.store(qp.cursor, holding) == Step::kDone;
  }

  UHCA_INLINE bool find_receive(Posted& posted) const {
    const Inbox& inbox = lane_.inbox;
    if (!kShort && inbox.kind != Inbox::Kind::kOwnQueue) {
      if (inbox.kind != Inbox::Kind::kSrq) return false;
      if (take_from_kept_srq(posted)) [[likely]]
        return true;
      Posted slow{};  // so that `posted` need not be in memory
      const bool found = find_shared_receive(worker_, lane_, slow);
      posted = slow;
      return found;
    }
    const u64 cursor = std::bit_cast<u64>(lane_.responder->cursor.load(std::memory_order_acquire));
    const u16 taken = cursor;
    u16 known = cursor >> 16;
    if (taken == known) [[unlikely]] {
      known =
          big_endian(std::atomic_ref(inbox.record[MLX5_RCV_DBR]).load(std::memory_order_acquire));
      if (taken == known) return false;
    }
    posted = {inbox.ring + (u32{taken} << inbox.log_stride & inbox.byte_mask), taken,
              u32{known} << 16 | static_cast<u16>(taken + 1)};
    // The owner wrote the later WQEs on another core.
    __builtin_prefetch(posted.segment + 128);
    return true;
  }

  UHCA_INLINE Progress receive(u64 before, u64 after) {
    Inbox& inbox = lane_.inbox;
    Posted posted{};
    if (!find_receive(posted)) [[unlikely]]
      return Progress::kStuck;

    u8* target = nullptr;
    const bool in_cqe = kOperation == Operation::kSend && length_ <= inbox.most_scattered;
    if constexpr (kOperation == Operation::kSend) {
      if (load_be<u32>(posted.segment) < length_) [[unlikely]]
        return Progress::kStuck;
      PROCEED(resolve(inbox.region, Right::kLocalWrite, posted.segment, target));
      if (!in_cqe && inbox.region.reach > Reach::kPrivate)
        return stage(posted, target, before, after);
    } else {
      PROCEED(find_remote(target));
    }
    if (!in_cqe) PROCEED(copy(target, data_));

    return append(posted, after, [&](const CqEntry& entry) __attribute__((always_inline)) {
      return entry.make_room(inbox.completions.size) &&
             entry.commit(lane_.responder->number, before, after, posted.cursor) &&
             (in_cqe ? entry.scatter(data_, length_) : entry.start_with(inbox.cqe_start)) &&
             entry.publish(describe(posted, in_cqe));
    });
  }

  // The steps of StagedMessage, for a payload and a target of one piece each.
  UHCA_INLINE Progress stage(const Posted& posted, const u8* target, u64 before, u64 after) {
    const Inbox& inbox = lane_.inbox;
    if (inbox.region.reach != Reach::kRemote || inbox.stage.slots == 0 ||
        length_ > kMostStagedBytes)
      return Progress::kStuck;
    after |= kStagedBit;
    return append(posted, after, [&](const CqEntry& entry) __attribute__((always_inline)) {
      StageSlot& slot = inbox.stage.slot(entry.producer());
      const auto home = std::bit_cast<u64>(StagedPart{reinterpret_cast<u64>(target), length_});
      const bool written =
          entry.make_room(inbox.stage.slots) &&
          guarded_store_two(worker_.guard(), slot.parts.data(), home, 0) == Guarded::kDone &&
          copy(slot.payload.data(), data_) == Progress::kSent &&
          entry.commit(lane_.responder->number, before, after, posted.cursor) &&
          entry.start_with(inbox.cqe_start) && entry.publish(describe(posted, false), true);
      // The receiver's core has the slots ahead, from their last lap.
      prefetch_to_write(&inbox.stage.slot(entry.producer() + 2), sizeof slot.parts + length_);
      return written;
    });
  }

  // Has `write` commit and publish the receive's CQE, and then applies the commit.
  template <class Write>
  UHCA_INLINE Progress append(const Posted& posted, u64 after, Write write) {
    const CqView& completions = lane_.inbox.completions;
    const auto add = [&]() __attribute__((always_inline)) {
      const CqEntry entry(worker_, completions);
      if (!write(entry)) [[unlikely]]
        return false;
      if (solicited()) entry.note_solicited();
      if (guarded_store_two(worker_.guard(), &lane_.responder->cursor, posted.cursor, after) !=
              Guarded::kDone ||
          !entry.count()) [[unlikely]] {
        worker_.forfeit();  // The claim's next holder applies the commit.
      }
      entry.prefetch();
      return true;
    };
    return with_claim<kShape>(worker_, *lane_.peer, completions, solicited(), add)
               ? Progress::kSent
               : Progress::kStuck;
  }

  UHCA_INLINE CqeEnd describe(const Posted& posted, bool in_cqe) const {
    const u8 op_own = receive_op_own(kOperation, kExtra, solicited());
    return {kExtra != Extra::kNone ? load_be<u32>(wqe_ + offsetof(mlx5_wqe_ctrl_seg, imm)) : 0,
            length_, lane_.responder->number, posted.counter,
            static_cast<u8>(op_own | (in_cqe ? MLX5_INLINE_SCATTER_32 : 0))};
  }

  Worker& worker_;
  Lane& lane_;
  const u8* wqe_;
  u8* data_ = nullptr;
  u32 length_ = 0;
};

#undef PROCEED

}  // namespace

template <Shape kShape, Operation kOperation, Extra kExtra>
Progress send_plain(Worker& worker, Lane& lane, const u8* wqe) {
  return PlainMessage<kShape, kOperation, kExtra>(worker, lane, wqe).send();
}

template Progress send_plain<Shape::kShort, Operation::kWrite>(Worker&, Lane&, const u8*);
template Progress send_plain<Shape::kShort, Operation::kSend>(Worker&, Lane&, const u8*);
template Progress send_plain<Shape::kShort, Operation::kRead>(Worker&, Lane&, const u8*);
template Progress send_plain<Shape::kShort, Operation::kSend, Extra::kImmediate>(Worker&, Lane&,
                                                                                 const u8*);
template Progress send_plain<Shape::kShort, Operation::kWrite, Extra::kImmediate>(Worker&, Lane&,
                                                                                  const u8*);

}  // namespace uhca::model
