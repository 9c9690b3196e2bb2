// ibv_wr_start to ibv_wr_complete: WQEs built call by call, and posted together or not at all.
//
// A batch's size is known only at its end. So it is built aside, in a draft that needs no numbers
// and does not wrap, and copied into the ring by one post. ibv_post_send never waits for a batch.
#pragma once

#include "verbs/datapath/send_queue.h"

namespace uhca::verbs {

class SendBatch {
 public:
  explicit SendBatch(SendQueue& queue, bool raw_wqes = false);

  UHCA_INLINE void start() { gate_.enter(alone()); }

  // Beginning a WQE takes a place from one of these two, and then open(). The first has one only
  // while the batch is empty, and the second has none once the batch has failed.
  UHCA_INLINE u8* first_place() const { return unused_; }
  u8* next_place();

  template <Transport T>
  UHCA_INLINE void open(u8* wqe, ibv_wr_opcode opcode, u64 wr_id, unsigned flags,
                        u32 immediate = 0) {
    const Operation operation = kOperations<T>[opcode];
    open(wqe, operation.opcode, operation.header_bytes, wr_id, flags, immediate);
  }

  // The latest WQE, which may have its data already.
  u8* latest() const { return latest_->bytes(); }
  void set_xrc_srq(u32 srq) const;
  void set_dc_target(const ibv_ah* ah, u32 target, u64 access_key);

  // One of these three ends the WQE.
  UHCA_INLINE void set_pointer(u32 length, u32 lkey, u64 address) {
    u8* const segment = data_;
    if (segment == nullptr) [[unlikely]]
      return;
    if (length == 0) [[unlikely]]
      return close(segment);
    write_data_segment(segment, length, lkey, address);
    close(segment + kSegmentBytes);
  }
  void set_pointers(std::span<const ibv_sge> sges);
  void set_inline(std::span<const ibv_data_buf> buffers);

  // The same for one buffer.
  UHCA_INLINE void set_inline(void* data, size_t length) {
    u8* const segment = data_;
    if (segment == nullptr || length - 1 >= short_inline_ ||
        latest_->opcode >= MLX5_OPCODE_RDMA_READ) [[unlikely]] {
      return set_long_inline(data, length);
    }
    close(segment + write_short_inline(segment, static_cast<const u8*>(data), length));
  }

  // On a raw packet QP these take the place of those above.
  void set_frame(std::span<const ibv_sge> sges);
  void set_frame(std::span<const ibv_data_buf> buffers);

  // A whole WQE. `key` is the window's present key.
  void change_window(const WindowChange& change, u32 key, u64 wr_id, unsigned flags);
  // A whole WQE as the program has built it, but for its index in the queue.
  void add_raw(const u8* wqe, u64 wr_id);

  template <class Doorbell>
  UHCA_INLINE int complete() {
    return alone() ? complete_as<Doorbell, Exclusive>() : complete_as<Doorbell, Shared>();
  }
  // A batch that may have raw WQEs is completed by this.
  template <class Doorbell>
  int complete_with_raw() {
    return alone() ? complete_any<Doorbell, Exclusive>() : complete_any<Doorbell, Shared>();
  }
  void abort();

  // The batch will fail as a whole, with its first error.
  [[gnu::cold]] void refuse(std::string_view cause);

 private:
  static constexpr u8 kRawDraft = 0xff;  // A draft with this opcode has an entry in raw_controls_.

  // The first block of a WQE in the draft, which has these fields in place of its control segment.
  struct alignas(kBlockBytes) Draft {
    u64 wr_id;
    u8 opcode;
    u8 send_flags;
    u8 verb;      // of a UMR
    u8 segments;  // set when the next WQE begins, or the batch ends
    u32 immediate;
    std::array<u8, kBlockBytes - kSegmentBytes> rest;

    u8* bytes() { return reinterpret_cast<u8*>(this); }
    u32 size() const { return segments * kSegmentBytes; }
    u32 blocks() const { return (size() + kBlockBytes - 1) / kBlockBytes; }
    Cursor distance() const {
      return send_distance(size()) | (opcode == MLX5_OPCODE_UMR ? kFenceNext : 0);
    }
  };
  static_assert(sizeof(Draft) == kBlockBytes);

  template <class Doorbell, class Sharing>
  struct Announcer {
    const SendQueue& queue;
    UHCA_INLINE void announce(Written written) const {
      queue.ring_doorbell<Doorbell, Sharing>(written);
    }
  };

  UHCA_INLINE bool alone() const { return solitude_.holds(); }

  UHCA_INLINE void open(u8* wqe, u8 opcode, u32 header_bytes, u64 wr_id, unsigned flags,
                        u32 immediate) {
    auto* draft = reinterpret_cast<Draft*>(wqe);
    draft->wr_id = wr_id;
    draft->opcode = opcode;
    draft->send_flags = flags;
    draft->immediate = immediate;
    unused_ = nullptr;
    data_ = wqe + header_bytes;
  }

  UHCA_INLINE void close(u8* end) {
    end_ = end;
    data_ = nullptr;
  }

  // The usual batch is one WQE, which finds room at the first attempt. It has one block, or two if
  // it has an address vector or inline data.
  template <class Doorbell, class Sharing, u32 kBlocks = 1>
  [[gnu::noinline]] int complete_as() noexcept {
    SendQueue& queue = queue_;
    Draft* const draft = drafts_.get();
    const u64 size = reinterpret_cast<uintptr_t>(end_) - reinterpret_cast<uintptr_t>(draft);
    const Cursor start = queue.head();
    const Cursor end = advance_unfenced(start, kOneRequest + kBlocks);
    if (kBlocks == 1 && size > kBlockBytes) [[unlikely]]
      return complete_as<Doorbell, Sharing, 2>();
    const bool fits = kBlocks == 1 || (size <= kBlocks * kBlockBytes && latest_ == draft &&
                                       draft->opcode != MLX5_OPCODE_UMR);
    if (!fits || (start & kFenceNext) != 0 || !queue.surely_has_room(end) ||
        !queue.has_turn<Sharing>(start) || !queue.claim<Sharing>(start, end)) [[unlikely]] {
      return complete_any<Doorbell, Sharing>();
    }
    if (kBlocks == 2) std::memcpy(queue.block(start + 1), draft + 1, kBlockBytes);
    const Written written = write_first_block(queue, *draft, size, start, end);
    unused_ = draft->bytes();
    end_ = nullptr;
    gate_.leave();
    queue.publish<Sharing>(Announcer<Doorbell, Sharing>{queue}, true, start, written);
    return 0;
  }

  template <class Doorbell, class Sharing>
  [[gnu::noinline]] int complete_any() noexcept {
    const int error = error_ != 0 || unused_ != nullptr ? error_ : post<Doorbell, Sharing>();
    abort();
    return error;
  }

  template <class Doorbell, class Sharing>
  UHCA_INLINE int post() {
    if (!queue_.takes_sges(0)) return queue_.refuse_sges(0);
    seal();
    Cursor start;
    do {
      start = queue_.head();
      if (!queue_.has_room(advance(start, distance_))) return queue_.refuse_full();
    } while (!queue_.claim<Sharing>(start, advance(start, distance_)));
    const bool my_turn = queue_.has_turn<Sharing>(start);
    queue_.publish<Sharing>(Announcer<Doorbell, Sharing>{queue_}, my_turn, start, write_all(start));
    return 0;
  }

  UHCA_INLINE static Written write_first_block(const SendQueue& queue, const Draft& draft, u64 size,
                                               Cursor at, Cursor end) {
    u8* wqe = queue.block(at);
    const u64 control = queue.write_control(wqe, at, draft.opcode, size);
    queue.write_flags(wqe, draft.send_flags, draft.immediate);
    std::memcpy(wqe + kSegmentBytes, draft.rest.data(), draft.rest.size());
    queue.note_request(at, draft.wr_id, end);
    return {end, control};
  }

  template <class Piece>
  void write_frame(std::span<const Piece> pieces);
  void seal();
  Written write_all(Cursor start) const;
  void set_long_inline(void* data, size_t length);
  [[gnu::cold]] void fail(int error);

  SendQueue& queue_;
  std::unique_ptr<Draft[]> drafts_;
  u8* unused_;           // the draft, while the batch is empty
  Draft* latest_;        // the first, while the batch is empty
  u8* data_ = nullptr;   // where the latest WQE's data goes, until it has some
  u8* end_ = nullptr;    // and where it ends, from then on
  Cursor distance_ = 0;  // of the WQEs before the latest
  u32 short_inline_;     // the most bytes that set_inline() copies with no call
  int error_ = 0;
  Solitude solitude_;
  Gate gate_;
  std::vector<mlx5_wqe_ctrl_seg> raw_controls_;  // by the draft's block
};

}  // namespace uhca::verbs
