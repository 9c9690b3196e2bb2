// What send queues, receive queues and SRQs have in common: a ring of WQEs that any number of
// threads post to without a lock.
//
// A post claims its part of the ring with one compare-and-swap, fills it, and publishes it. Parts
// are published in ring order, by one thread at a time, so the doorbell record never goes
// backwards. A thread whose turn has not come does not wait for it: it leaves a note, and the
// thread ahead of it publishes both parts.
#pragma once

#include <infiniband/mlx5dv.h>

#include <atomic>
#include <bit>
#include <memory>

#include "base/byte_order.h"
#include "hw/barrier.h"
#include "verbs/datapath/explainer.h"
#include "verbs/datapath/sharing.h"

namespace uhca::verbs {

// A place in a queue, or a distance, in one word so that it can be claimed at once:
//   bits 0-15   the device's WQE counter, which in a send queue counts 64-byte blocks
//   bit 16      takes the counter's carry, and is then cleared
//   bit 17      the next WQE must be fenced
//   bits 19-63  work requests, by which the queue's depth is counted
using Cursor = u64;

inline constexpr Cursor kCounterCarry = 1 << 16;
inline constexpr Cursor kFenceNext = 1 << 17;
inline constexpr Cursor kOneRequest = 1 << 19;

// `from` must not have kFenceNext.
constexpr Cursor advance_unfenced(Cursor from, Cursor distance) {
  return (from + distance) & ~kCounterCarry;
}

constexpr Cursor advance(Cursor from, Cursor distance) {
  return advance_unfenced(from & ~kFenceNext, distance);
}

// What a post has put into a ring.
struct Written {
  Cursor end;
  u64 control = 0;  // The doorbell of a send queue repeats these first bytes of the last WQE.
};

inline constexpr u32 kSegmentBytes = 16;

// The eight bytes that two words make in memory.
constexpr u64 join_words(u32 first, u32 second) {
  return std::endian::native == std::endian::little ? u64{second} << 32 | first
                                                    : u64{first} << 32 | second;
}

struct WorkQueueLayout {
  u8* ring = nullptr;
  u32 entries = 1;     // a power of two
  u32 log_stride = 4;  // of an entry in bytes
  u32 depth = 0;       // the work requests that may be outstanding
  u32 max_sge = 0;
  u32* record = nullptr;
  bool exclusive = false;
  Explainer* explainer = nullptr;
};

class WorkQueue {
 public:
  enum class Kind : u8 { kSend, kReceive, kSharedReceive };

  // What a completion needs to know of the WQE that starts at an entry.
  struct Slot {
    std::atomic<u64> wr_id;
    std::atomic<Cursor> end;
  };

  WorkQueue(Kind kind, const WorkQueueLayout& layout);

  // Control path.
  void accept_posts(bool accept);
  void reset();

  Kind kind() const { return kind_; }
  u32 number() const { return number_; }
  u32 depth() const { return depth_; }
  u32 max_sge() const { return max_sge_; }
  Solitude solitude() const { return solitude_; }

  // Posts as much of a chain as is valid and fits, with one doorbell. A Format has:
  //   bool kFences           whether a cursor may have kFenceNext
  //   Cursor measure(wr)     the distance that the request takes, or zero if it is invalid
  //   bool has_room(end)
  //   Written write(wr, at)
  //   announce(written)      tells the device
  //   int refuse(wr)
  template <class Sharing, class Format, class Request>
  UHCA_INLINE int post(Format format, Request* first, Request** bad_wr) {
    Cursor start;
    Cursor end;
    Request* refused;
    do {
      end = start = head();
      refused = first;
      while (refused != nullptr) {
        const Cursor distance = format.measure(*refused);
        if (distance == 0 || !format.has_room(advance(end, distance))) [[unlikely]]
          break;
        end = advance(end, distance);
        refused = refused->next;
      }
      if (refused == first) [[unlikely]]
        break;
      Sharing::at(Step::kPostMeasured);
    } while (!claim<Sharing>(start, end));

    if (refused != first) [[likely]] {
      const bool my_turn = has_turn<Sharing>(start);
      Written written{start};
      do {
        written = format.write(*first, written.end);
        first = first->next;
      } while (first != refused);
      publish<Sharing>(format, my_turn, start, written);
    }
    if (refused == nullptr) [[likely]]
      return 0;
    *bad_wr = refused;
    return format.refuse(*refused);
  }

  // The usual post: one request, no fence, no contention. If this fails it has done nothing, and
  // post() can try again or say why not. The Format also needs the member `queue`.
  template <class Sharing, class Format, class Request>
  UHCA_INLINE bool try_post_one(Format format, const Request& wr) {
    const Cursor distance = format.measure(wr);
    if (distance == 0) [[unlikely]]
      return false;
    const Cursor start = head();
    const Cursor end = advance_unfenced(start, distance);
    Sharing::at(Step::kPostMeasured);
    // If the claim succeeds, nobody has come between, so the turn is still this thread's.
    if ((Format::kFences && (start & kFenceNext) != 0) || !format.queue.surely_has_room(end) ||
        !has_turn<Sharing>(start) || !claim<Sharing>(start, end)) [[unlikely]]
      return false;
    publish<Sharing>(format, true, start, format.write(wr, start));
    return true;
  }

  UHCA_INLINE Cursor head() const { return head_.load(std::memory_order_relaxed); }

  // The comparisons allow for the low bits, which differ by less than half a request. A stale
  // `end` may pass, and its claim then fails.
  UHCA_INLINE bool has_room(Cursor end) const {
    if (surely_has_room(end)) [[likely]]
      return true;
    return end - guest_tail_.load(std::memory_order_acquire) < window() || is_claimed(end);
  }
  UHCA_INLINE bool surely_has_room(Cursor end) const {
    return static_cast<std::int64_t>(tail_.load(std::memory_order_acquire) + window() - end) >= 0;
  }

  template <class Sharing>
  UHCA_INLINE bool claim(Cursor start, Cursor end) {
    if constexpr (Sharing::kShared) {
      if (!head_.compare_exchange_strong(start, end)) [[unlikely]]
        return false;
    } else {
      head_.store(end, std::memory_order_relaxed);
    }
    Sharing::at(Step::kPostClaimed);
    return true;
  }

  // Ask before writing: it also orders those writes after the ones of the ring's previous lap.
  template <class Sharing>
  UHCA_INLINE bool has_turn(Cursor start) const {
    return !Sharing::kShared || published_.load() == start;
  }

  template <class Sharing, class Format>
  UHCA_INLINE void publish(Format format, bool my_turn, Cursor start, Written written) {
    Sharing::at(Step::kPostWritten);
    if constexpr (!Sharing::kShared) {
      // No other thread can take the turn, and the doorbell is then the last thing that a post
      // does.
      published_.store(written.end, std::memory_order_release);
      format.announce(written);
    } else if (my_turn) [[likely]] {
      format.announce(written);
      if (pass_turn<Sharing>(written.end)) [[unlikely]]
        publish_notes<Sharing>(format, written.end);
    } else {
      notes_[start & mask_].store(written.end);
      Sharing::at(Step::kPostHandedOver);
      // Either this sees that the turn has come, or the thread that passes it sees the note.
      if (published_.load() == start) publish_notes<Sharing>(format, start);
    }
  }

  UHCA_INLINE void set_record(Cursor end) const {
    // The device may fetch the WQEs as soon as it sees the record.
    hw::order_writes_for_device();
    std::atomic_ref(*record_).store(big_endian<u32>(end & 0xffff), std::memory_order_release);
  }

  UHCA_INLINE Slot& slot(u64 counter) const { return slots_[counter & mask_]; }

  // The stores release, so that whoever polls the request sees all that its poster did before.
  UHCA_INLINE void note_request(Cursor at, u64 wr_id, Cursor end) const {
    Slot& entry = slot(at);
    entry.end.store(end, std::memory_order_release);
    entry.wr_id.store(wr_id, std::memory_order_release);
  }

  // Frees the ring up to `end`. A CQ has one resident poller at a time, whose plain stores are
  // therefore in order. Its guests overtake it and each other, and keep a tail of their own.
  UHCA_INLINE void retire(Cursor end) { tail_.store(end, std::memory_order_release); }
  void retire_as_guest(Cursor end);

  // For a dead device: retires the oldest request, if there is one.
  bool abandon_oldest(u64& wr_id);

  u8* ring() const { return ring_; }
  u32 index_mask() const { return mask_; }
  u32 byte_mask() const { return byte_mask_; }
  u64 stride() const { return stride_; }
  u32 log_stride() const { return std::countr_zero(stride_); }

  // The scatter list of a receive WQE. An SRQ's has a link before it.
  UHCA_INLINE u8* scatter_list(u64 counter) const { return lists_ + (counter & mask_) * stride_; }

  UHCA_INLINE bool takes_sges(u64 count) const {
    return count < sge_limit_.load(std::memory_order_relaxed);
  }

  // Each explains, and returns the errno.
  [[gnu::cold]] int refuse_sges(std::int64_t count) const;
  [[gnu::cold]] int refuse_full() const;
  [[gnu::cold]] int refuse(int code, std::string_view cause) const;

 protected:
  void set_number(u32 number) { number_ = number; }

 private:
  // True if others have claimed parts meanwhile.
  template <class Sharing>
  UHCA_INLINE bool pass_turn(Cursor end) {
    Sharing::at(Step::kPostAnnounced);
    published_.store(end);
    Sharing::at(Step::kPostPassedTurn);
    return head_.load() != end;
  }

  template <class Sharing, class Format>
  [[gnu::noinline]] void publish_notes(Format format, Cursor start) {
    for (Cursor end; take_note(start, end); start = end) {
      format.announce({end, kind_ == Kind::kSend ? last_control(start, end) : 0});
      if (!pass_turn<Sharing>(end)) return;
    }
  }

  UHCA_INLINE Cursor window() const { return window_.load(std::memory_order_relaxed); }
  bool is_claimed(Cursor end) const { return static_cast<std::int64_t>(head() - end) >= 0; }
  bool take_note(Cursor start, Cursor& end);
  u64 last_control(Cursor start, Cursor end) const;

  std::atomic<Cursor> published_{0};  // the part that starts here has the turn
  std::atomic<Cursor> head_{0};       // claimed up to here
  std::atomic<Cursor> tail_{0};
  std::atomic<Cursor> window_{0};  // the depth as a distance, or zero while no posts are taken
  u8* ring_;
  u8* lists_;  // the first WQE's scatter list
  std::unique_ptr<Slot[]> slots_;
  u32* record_;
  u64 mask_;
  u32 byte_mask_;
  std::atomic<u32> sge_limit_{0};  // one more than max_sge, or zero in a state that takes no posts
  u64 stride_;
  Solitude solitude_;
  Kind kind_;
  mutable std::atomic<bool> explained_full_{false};
  u32 depth_;
  u32 max_sge_;
  u32 number_ = 0;
  std::atomic<Cursor> guest_tail_{0};
  std::unique_ptr<std::atomic<Cursor>[]> notes_;  // by a finished part's start: its end
  Explainer* explainer_;
};

}  // namespace uhca::verbs
