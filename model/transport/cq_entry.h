// Writing a CQE from registers, straight into its ring. The steps and their order are those of
// CqWriter::publish, so the next holder of the claim can finish what either of them began.
#pragma once

#if defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#endif

#include "base/prefetch.h"
#include "model/shared/clock.h"
#include "model/transport/lane.h"

namespace uhca::model {

// What the second half of a CQE says.
struct CqeEnd {
  u32 immediate;
  u32 length;
  u32 opcode_and_qp;
  u16 counter;
  u8 op_own;  // without the owner bit
};

UHCA_INLINE bool holds_claim(const Worker& worker, const Claim& claim) {
  const u64 word = std::bit_cast<u64>(claim.word.load(std::memory_order_relaxed));
  return (word ^ worker.token()) << (64 - kTokenBits) == 0;
}

// The next entry of a CQ whose claim the worker holds. A step that gives false has been revoked or
// interrupted, or has found no room.
class CqEntry {
 public:
  UHCA_INLINE CqEntry(const Worker& worker, const CqView& view)
      : worker_(worker),
        view_(view),
        claim_(std::bit_cast<u64>(view.cq->claim.word.load(std::memory_order_relaxed))),
        bytes_(at(producer())),
        time_(device_clock(worker.fabric())) {}

  // Whether the poller is fewer than `entries` CQEs behind.
  UHCA_INLINE bool make_room(u32 entries) const {
    if (unpolled(producer(), view_.cq->consumed) < entries) [[likely]]
      return true;
    const u32 consumed = big_endian(std::atomic_ref(*view_.record).load(std::memory_order_acquire));
    return unpolled(producer(), consumed) < entries &&
           done(guarded_store(guard(), &view_.cq->consumed, consumed));
  }

  UHCA_INLINE bool commit_nothing() const {
    return view_.cq->commit.qp == 0 || done(guarded_store(guard(), &view_.cq->commit.qp, 0));
  }

  // The words of a ReceiveCommit.
  UHCA_INLINE bool commit(u64 qp, u64 before, u64 after, u64 cursor) const {
    return done(guarded_store_four(guard(), &view_.cq->commit, qp, before, after, cursor));
  }

  UHCA_INLINE bool start_with(const std::array<u8, 32>& start) const {
    return done(guarded_copy_fixed<32>(guard(), bytes_, start.data()));
  }

  UHCA_INLINE bool scatter(const u8* data, u32 length) const {
    return done(guarded_copy_short(guard(), bytes_, data, length));
  }

  // Makes the CQE visible.
  UHCA_INLINE bool publish(const CqeEnd& end, bool withhold = false) const {
    const u64 op_own = end.op_own + ((producer() & view_.size) != 0 ? 1 : 0);
    const u64 ending = withhold ? withheld_ending(op_own) : op_own;
#if defined(__SANITIZE_THREAD__)
    __tsan_release(bytes_ + sizeof(mlx5_cqe64) - 1);
#endif
    return done(guarded_store_four(
        guard(), bytes_ + offsetof(mlx5_cqe64, srqn_uidx),
        big_endian(u64{view_.user_index} << 32 | end.immediate), big_endian(u64{end.length}),
        big_endian(time_),
        big_endian(u64{end.opcode_and_qp} << 32 | u64{end.counter} << 16 | ending)));
  }

  UHCA_INLINE void note_solicited() const {
    view_.cq->solicited_through.store((producer() + 1) & kCounterMask, std::memory_order_relaxed);
  }

  // Counts the CQE, and keeps the claim.
  UHCA_INLINE bool count() const {
    return done(guarded_store(guard(), &view_.cq->claim.word, claim_ + (u64{1} << kTokenBits)));
  }

  // The poller's core has the entries ahead, from their last lap.
  UHCA_INLINE void prefetch() const { prefetch_to_write(at(producer() + 4)); }

  UHCA_INLINE u32 producer() const { return claim_ >> kTokenBits; }

 private:
  UHCA_INLINE static bool done(Guarded result) { return result == Guarded::kDone; }
  UHCA_INLINE const Guard& guard() const { return worker_.guard(); }
  UHCA_INLINE u8* at(u32 index) const {
    return view_.entries + u64{index & (view_.size - 1)} * sizeof(mlx5_cqe64);
  }

  const Worker& worker_;
  const CqView& view_;
  u64 claim_;
  u8* bytes_;
  u64 time_;  // read early: a pause between the entry's stores lets the poller take its line back
};

}  // namespace uhca::model
