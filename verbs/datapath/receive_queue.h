// ibv_post_recv and ibv_post_srq_recv. Neither rings a doorbell: the device reads the record when
// a message arrives.
#pragma once

#include "base/prefetch.h"
#include "verbs/datapath/wqe.h"

namespace uhca::verbs {

// A list shorter than its WQE ends with an entry that holds the invalid key. `kOneSge` says that
// the request has one SGE, which is not empty.
template <bool kOneSge>
UHCA_INLINE void write_scatter_list(u8* list, const WorkQueue& queue, const ibv_recv_wr& wr) {
  u32 used = 0;
  for (const ibv_sge& sge : std::span(wr.sg_list, kOneSge ? 1 : wr.num_sge)) {
    if (kOneSge || sge.length != 0) [[likely]]
      write_data_segment(list + used++ * kSegmentBytes, sge.length, sge.lkey, sge.addr);
  }
  if (used != queue.max_sge())
    write_data_segment(list + used * kSegmentBytes, 0, MLX5_INVALID_LKEY, 0);
}

// What the two kinds of queue share as formats for WorkQueue::post.
template <class Queue, class Sharing, bool kOneSge = false>
struct ReceiveFormat {
  static constexpr bool kFences = false;

  Queue& queue;

  UHCA_INLINE Cursor measure(const ibv_recv_wr& wr) const {
    const bool valid = kOneSge ? queue.takes_sges(1) && wr.sg_list->length != 0
                               : queue.takes_sges(static_cast<u32>(wr.num_sge));
    return valid ? kOneRequest + 1 : 0;
  }
  UHCA_INLINE bool has_room(Cursor end) const { return queue.has_room(end); }
  UHCA_INLINE Written write(const ibv_recv_wr& wr, Cursor at) const {
    const Cursor end = advance_unfenced(at, kOneRequest + 1);
    write_scatter_list<kOneSge>(queue.begin_wqe(wr.wr_id, at, end), queue, wr);
    return {end};
  }
  UHCA_INLINE void announce(Written written) const {
    queue.set_record(written.end);
    Sharing::at(Step::kPostRecorded);
  }
  int refuse(const ibv_recv_wr& wr) const {
    return measure(wr) == 0 ? queue.refuse_sges(wr.num_sge) : queue.refuse_full();
  }
};

template <class Queue, class Sharing>
[[gnu::noinline]] int post_receive_chain(Queue& queue, ibv_recv_wr* wr,
                                         ibv_recv_wr** bad_wr) noexcept {
  return queue.WorkQueue::template post<Sharing>(ReceiveFormat<Queue, Sharing>{queue}, wr, bad_wr);
}

template <class Queue, class Sharing>
int post_receives(Queue& queue, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) noexcept {
  if (wr != nullptr && wr->next == nullptr && wr->num_sge == 1 &&
      queue.template try_post_one<Sharing>(ReceiveFormat<Queue, Sharing, true>{queue}, *wr))
      [[likely]] {
    return 0;
  }
  return post_receive_chain<Queue, Sharing>(queue, wr, bad_wr);
}

template <class Queue>
using PostReceives = Dispatch<int(Queue&, ibv_recv_wr*, ibv_recv_wr**) noexcept>;

class ReceiveQueue : public WorkQueue {
 public:
  explicit ReceiveQueue(const WorkQueueLayout& layout);

  using WorkQueue::set_number;

  UHCA_INLINE int post(ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
    return post_.get()(*this, wr, bad_wr);
  }

  // Returns where the request's scatter list goes.
  UHCA_INLINE u8* begin_wqe(u64 wr_id, Cursor at, Cursor end) const {
    const u64 offset = (at & index_mask()) * stride();
    u8* const list = ring() + offset;
    prefetch_to_write(ring() + ((offset + 128) & byte_mask()));  // the device read it a lap ago
    note_request(at, wr_id, end);
    return list;
  }

 private:
  PostReceives<ReceiveQueue> post_;
};

// Messages for different QPs complete in any order, so an SRQ's WQEs form a linked list. Polled
// WQEs line up in `order_`, and the request at a cursor takes the WQE that stands at that place.
// One WQE always stays behind, for the last link to point at.
class SharedReceiveQueue : public WorkQueue {
 public:
  explicit SharedReceiveQueue(const WorkQueueLayout& layout);

  using WorkQueue::set_number;

  UHCA_INLINE int post(ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
    return post_.get()(*this, wr, bad_wr);
  }

  UHCA_INLINE bool has_room(Cursor end) const {
    return is_filled(order_[end & index_mask()].load(std::memory_order_acquire), place_of(end));
  }
  UHCA_INLINE bool surely_has_room(Cursor end) const { return has_room(end); }

  // Returns the index of the WQE that the request at a cursor takes.
  UHCA_INLINE u16 index_at(Cursor at) const {
    return order_[at & index_mask()].load(std::memory_order_acquire);
  }

  UHCA_INLINE u8* begin_wqe(u64 wr_id, Cursor at, Cursor end) const {
    const u16 index = index_at(at);
    const u16 next = order_[end & index_mask()].load(std::memory_order_relaxed);
    u8* wqe = ring() + index * stride();
    store_be<u16>(wqe + offsetof(mlx5_wqe_srq_next_seg, next_wqe_index), next);
    slot(index).wr_id.store(wr_id, std::memory_order_release);
    return wqe + sizeof(mlx5_wqe_srq_next_seg);
  }

  // Any of the SRQ's CQs may call this. Filling the first empty place is a single step, so a
  // stalled poller leaves no gap for others' WQEs to wait behind.
  UHCA_INLINE void recycle(u32 index) {
    const bool alone = solitude().holds();
    for (u64 place = next_place_.load(std::memory_order_relaxed);;) {
      std::atomic<u64>& entry = order_[place / kOneRequest & index_mask()];
      u64 seen = entry.load(std::memory_order_acquire);
      if (is_filled(seen, place)) [[unlikely]] {
        place = place_of(seen) + kOneRequest;
        continue;
      }
      const u64 filled = place | (index & index_mask());
      if (alone) {
        entry.store(filled, std::memory_order_release);
      } else if (!entry.compare_exchange_strong(seen, filled)) [[unlikely]] {
        continue;
      }
      next_place_.store(place + kOneRequest, std::memory_order_relaxed);
      return;
    }
  }

 private:
  static constexpr u64 place_of(Cursor cursor) { return align_down(cursor, kOneRequest); }
  static constexpr bool is_filled(u64 entry, u64 place) {
    return static_cast<std::int64_t>(entry - place) >= 0;
  }

  PostReceives<SharedReceiveQueue> post_;
  std::unique_ptr<std::atomic<u64>[]> order_;  // a place, with a WQE's index in its low bits
  std::atomic<u64> next_place_;                // a hint: never past the first empty place
};

}  // namespace uhca::verbs
