// ibv_wr_start to ibv_wr_complete: WQEs built call by call, and posted together or not at all.
//
// A batch's size is known only at its end. A thread that has the queue to itself builds in the
// ring. Otherwise it builds aside and copies, so that ibv_post_send never waits for a batch.
#pragma once

#include "verbs/datapath/send_queue.h"

namespace uhca::verbs {

class SendBatch {
 public:
  explicit SendBatch(SendQueue& queue);

  SendQueue& queue() const { return queue_; }

  UHCA_INLINE void start() {
    const bool alone = queue_.exclusive() || single_threaded();
    gate_.enter(alone);
    in_place_ = alone;
    ring_ = alone ? queue_.ring() : draft_.get();
    slots_ = alone ? &queue_.slot(0) : draft_slots_.get();
    limit_ = queue_.known_limit();
    start_ = next_ = queue_.head();
    origin_ = alone ? 0 : start_;
  }

  // Begins a WQE, and returns its first block for the segments that follow the control segment.
  template <Transport T>
  UHCA_INLINE u8* open(ibv_wr_opcode opcode, u64 wr_id, unsigned flags, u32 immediate = 0) {
    const Operation operation = kOperations<T>[opcode];
    return open(operation.opcode, operation.header_bytes, wr_id, flags, immediate);
  }

  u8* first_block() const { return wqe_.first_block(); }

  // A change of window is local, and has no such segment.
  void set_xrc_srq(u32 srq) const {
    if (!is_open() && opcode_of(first_block()) == MLX5_OPCODE_UMR) return;
    write_xrc_segment(first_block() + kSegmentBytes, srq);
  }

  // One of these three ends the WQE.
  UHCA_INLINE void set_pointer(u32 length, u32 lkey, u64 address) {
    if (!is_open()) [[unlikely]]
      return;
    WqeWriter wqe = wqe_;
    wqe.add_pointer(length, lkey, address);
    close(wqe);
  }

  UHCA_INLINE void set_pointers(std::span<const ibv_sge> sges) {
    if (!is_open()) [[unlikely]]
      return;
    if (!queue_.takes_sges(sges.size())) [[unlikely]]
      return fail(queue_.refuse_sges(sges.size()));
    if (sges.size() > 1 && is_atomic()) [[unlikely]] {
      return refuse("an atomic operation takes exactly one SGE");
    }
    WqeWriter wqe = wqe_;
    for (const ibv_sge& sge : sges) wqe.add_pointer(sge.length, sge.lkey, sge.addr);
    close(wqe);
  }

  UHCA_INLINE void set_inline(std::span<const ibv_data_buf> buffers) {
    if (!is_open()) [[unlikely]]
      return;
    if (opcode_ >= MLX5_OPCODE_RDMA_READ) [[unlikely]] {
      return refuse("only a send or an RDMA write takes inline data");
    }
    WqeWriter wqe = wqe_;
    u32 total = 0;
    for (const ibv_data_buf& buffer : buffers) {
      if (buffer.length > queue_.max_inline() - total) [[unlikely]] {
        return fail(queue_.refuse_inline(total + buffer.length));
      }
      wqe.copy_inline(total, buffer.addr, buffer.length);
      total += buffer.length;
    }
    wqe.close_inline(total);
    close(wqe);
  }

  // A whole WQE. `key` is the window's present key.
  void change_window(const WindowChange& change, u32 key, u64 wr_id, unsigned flags);

  template <class Doorbell>
  UHCA_INLINE int complete() {
    if (opcode_ != kNoWqe) [[unlikely]]
      return complete_unfinished<Doorbell>();
    return post<Doorbell>();
  }

  void abort();

  // The batch will fail as a whole, with its first error.
  [[gnu::cold]] void refuse(std::string_view cause);

 private:
  static constexpr u32 kNoWqe = 0x100;
  static constexpr u32 kFailed = 0x200;

  template <class Doorbell, class Sharing>
  struct Announcer {
    const SendQueue& queue;
    UHCA_INLINE void announce(Cursor last, Cursor end) const {
      queue.ring_doorbell<Doorbell, Sharing>(last, end);
    }
  };

  // Both read a control segment.
  static u32 opcode_of(const u8* wqe) { return wqe[3]; }
  static u32 blocks_of(const u8* wqe) {
    return (wqe[7] * kSegmentBytes + kBlockBytes - 1) / kBlockBytes;
  }

  UHCA_INLINE bool is_open() const { return opcode_ < kNoWqe; }
  bool is_atomic() const {
    return opcode_ == MLX5_OPCODE_ATOMIC_CS || opcode_ == MLX5_OPCODE_ATOMIC_FA;
  }

  UHCA_INLINE u8* open(u32 opcode, u32 header_bytes, u64 wr_id, unsigned flags, u32 immediate) {
    if (opcode_ != kNoWqe || !queue_.takes_sges(0) ||
        static_cast<std::int64_t>(limit_ - next_) <= 0) [[unlikely]] {
      if (!recover()) return wqe_.first_block();
    }
    const Cursor at = next_;
    const Cursor place = at - origin_;
    opcode_ = opcode;
    wqe_ = WqeWriter(ring_, queue_.byte_mask(), place, header_bytes);
    u8* block = wqe_.first_block();
    slot_ = &slots_[place & queue_.index_mask()];
    slot_->wr_id.store(wr_id, std::memory_order_release);
    queue_.write_flags(block, flags, at, immediate);
    return block;
  }

  UHCA_INLINE void close(const WqeWriter& wqe, Cursor fence = 0) {
    const Cursor at = next_;
    const u32 opcode = opcode_;
    last_ = at;
    next_ = advance(at, send_distance(wqe.size()) | fence);
    opcode_ = kNoWqe;
    slot_->end.store(next_, std::memory_order_release);
    queue_.write_control(wqe.first_block(), at, opcode, wqe.size());
  }

  template <class Doorbell>
  UHCA_INLINE int post() {
    int error = 0;
    if (next_ == start_) [[unlikely]] {
      // Nothing to post.
    } else if (in_place_) {
      queue_.claim<Exclusive>(start_, next_);
      queue_.publish<Exclusive>(Announcer<Doorbell, Exclusive>{queue_}, true, start_, last_, next_);
    } else {
      error = post_draft<Doorbell>();
    }
    gate_.leave();
    return error;
  }

  template <class Doorbell>
  [[gnu::noinline]] int post_draft() {
    Cursor start = start_;
    Cursor end = next_;
    if (!queue_.claim<Shared>(start, end) && !claim_elsewhere(start, end)) [[unlikely]] {
      return queue_.refuse_full();
    }
    const bool my_turn = queue_.has_turn<Shared>(start);
    const Cursor last = copy_draft(start, end);
    queue_.publish<Shared>(Announcer<Doorbell, Shared>{queue_}, my_turn, start, last, end);
    return 0;
  }

  // Returns where the last WQE starts.
  UHCA_INLINE Cursor copy_draft(Cursor at, Cursor end) const {
    u8* const ring = queue_.ring();
    const u32 byte_mask = queue_.byte_mask();
    u8* from = ring_;
    for (const WorkQueue::Slot* slot = slots_;;) {
      const u32 blocks = blocks_of(from);
      const bool window = opcode_of(from) == MLX5_OPCODE_UMR;
      if (window) [[unlikely]]
        note_window(at, from);
      u32 to = at * kBlockBytes;
      for (const u8* stop = from + blocks * kBlockBytes; from != stop; from += kBlockBytes) {
        std::memcpy(ring + (to & byte_mask), from, kBlockBytes);
        to += kBlockBytes;
      }
      const Cursor next = advance(at, kOneRequest + blocks + (window ? kFenceNext : 0));
      queue_.note_request(at, slot->wr_id.load(std::memory_order_relaxed), next);
      if (next == end) return at;
      slot += blocks;
      at = next;
    }
  }

  template <class Doorbell>
  [[gnu::cold, gnu::noinline]] int complete_unfinished() {
    if (is_open()) close(wqe_);  // a request with no data
    if (opcode_ != kFailed) return post<Doorbell>();
    const int error = error_;
    abort();
    return error;
  }

  [[gnu::cold]] bool recover();
  [[gnu::cold]] void fail(int error);
  [[gnu::cold]] bool claim_elsewhere(Cursor& start, Cursor& end);
  [[gnu::cold]] void note_window(Cursor at, u8* wqe) const;

  SendQueue& queue_;
  u8* ring_ = nullptr;  // the queue's or the draft
  WorkQueue::Slot* slots_ = nullptr;
  WorkQueue::Slot* slot_ = nullptr;
  Cursor origin_ = 0;  // the cursor at the first byte of `ring_`
  Cursor start_ = 0;
  Cursor last_ = 0;
  Cursor next_ = 0;
  Cursor limit_ = 0;
  WqeWriter wqe_;
  u32 opcode_ = kNoWqe;  // of the WQE in the making
  int error_ = 0;
  Gate gate_;
  bool in_place_ = false;
  std::unique_ptr<u8[]> draft_;
  std::unique_ptr<WorkQueue::Slot[]> draft_slots_;
  std::array<u8, kBlockBytes> discard_{};  // takes the segments of a batch that has failed
};

}  // namespace uhca::verbs
