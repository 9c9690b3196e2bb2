// Adding a CQE to a CQ. shared/claim.h has the proof of the order of stores.
#pragma once

#include "base/prefetch.h"
#include "base/unseen_order.h"
#include "hw/doorbell.h"
#include "model/shared/claim.h"
#include "model/transport/rings/ring.h"

namespace uhca::model {

// A CQE's last byte, op_own, has its opcode, its scatter format, this bit and the owner bit.
inline constexpr u8 kSolicitedCqe = 2;

// Says whether a CQE with this last byte belongs to the lap with this owner bit.
constexpr bool is_written(u8 op_own, u8 owner_bit) {
  return (op_own & MLX5_CQE_OWNER_MASK) == owner_bit &&
         (op_own >> 4 != MLX5_CQE_INVALID || hw::is_withheld(op_own));
}

// An error raises the event of a CQ that is armed for solicited completions, as the bit does.
constexpr bool solicits(u8 op_own) {
  return (op_own & kSolicitedCqe) != 0 ||
         (op_own >> 4 >= MLX5_CQE_REQ_ERR && !hw::is_withheld(op_own));
}

// Returns how many CQEs before `producer` the poller has yet to take.
constexpr u32 unpolled(u32 producer, u32 consumed) { return (producer - consumed) & kCounterMask; }

// The first half of a CQE, which for a receive says who sent the message.
using Origin = std::array<u8, 32>;
inline constexpr Origin kNoOrigin{};

struct Cqe {
  u8 op_own = 0;  // The writer adds the scatter format and the owner bit.
  u8 wqe_opcode = 0;
  u8 syndrome = 0;
  bool withheld = false;  // The driver is not to see the CQE yet (stage.h).
  u16 wqe_counter = 0;
  u32 qp = 0;
  u32 user_index = 0;
  u32 length = 0;
  u32 immediate = 0;
  const Origin* origin = &kNoOrigin;
  bool carries_payload = false;  // The driver copies the message out of the CQE when it polls.
  const u8* payload = nullptr;
};

// UCX takes an aborted receive for harmless only if it has a ConnectX's code.
constexpr u64 with_vendor_syndrome(u8 syndrome) {
  return (syndrome == MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR ? 0x9900 : 0) | syndrome;
}

// The sequence is stored last, so a requester that finds the PSN it expects may trust the cursor.
template <Pace kPace>
UHCA_INLINE Step apply(Worker& worker, Qp* qp, const Receipt& receipt) {
  return worker.store_words<kPace>(&qp->cursor, receipt.cursor.bits, receipt.after.bits);
}

// The holder of a CQ's claim adds one CQE with this.
template <class Ring>
class CqWriter {
 public:
  UHCA_INLINE CqWriter(Worker& worker, Cq& cq, const Ring& ring)
      : worker_(worker),
        cq_(cq),
        ring_(ring),
        claim_(cq.claim.word.load(std::memory_order_relaxed)) {}

  UHCA_INLINE u32 producer() const { return claim_.counter(); }

  // Returns kEmpty if the poller is more than `most` CQEs behind.
  UHCA_INLINE Step check_unpolled(u32 most) const {
    if (unpolled(producer(), cq_.consumed) <= most) [[likely]]
      return Step::kDone;
    u32 consumed = 0;
    STEP(ring_.read_counter(worker_, consumed));
    if (unpolled(producer(), consumed) > most) return Step::kEmpty;
    return worker_.store<kPace>(cq_.consumed, u64{consumed});
  }

  // Makes the CQE visible and, for a receive, applies the receipt to `qp`. After kDone all of that
  // will happen, whatever becomes of this worker. After anything else none of it has.
  template <class QpPointer = std::nullptr_t>
  UHCA_INLINE Step add(const Cqe& cqe, QpPointer qp = nullptr, const Receipt& receipt = {}) const {
    constexpr bool kReceived = !std::is_null_pointer_v<QpPointer>;
    // A pause between the CQE's stores would let the poller take its cache line back.
    const bool stamped = !cq_.unstamped.load(std::memory_order_relaxed);
    const u64 time = stamped ? device_clock(worker_.fabric()) : 0;
    STEP(make_room());
    if constexpr (kReceived) {
      // Only a DC responder's number differs from its CQEs', and that has no fast path.
      const u32 owner = kPace == Pace::kFast ? cqe.qp : qp->number;
      STEP(worker_.store_words<kPace>(&cq_.commit, owner, receipt.before.bits, receipt.after.bits,
                                      receipt.cursor.bits));
    } else if (cq_.commit.qp != 0) {
      STEP(worker_.store<kPace>(cq_.commit.qp, u64{0}));
    }
    STEP(write(cqe, time));

    const ClaimWord counted = claim_.counted();
    if (solicits(cqe.op_own))
      cq_.solicited_through.store(counted.counter(), std::memory_order_relaxed);
    if ((kReceived && apply<kPace>(worker_, qp, receipt) != Step::kDone) ||
        worker_.store<kPace>(cq_.claim.word, counted) != Step::kDone) [[unlikely]] {
      worker_.drop_lease();  // The claim is now void, and its heir makes these stores.
    }
    // The poller's core still has the entries ahead, from their last lap.
    const u8* ahead = ring_.find(worker_, producer() + 4);
    if (kPace == Pace::kFast ? kReceived : ahead != nullptr) prefetch_to_write(ahead);
    return Step::kDone;
  }

 private:
  static constexpr Pace kPace = Ring::kPace;

  UHCA_INLINE Step make_room() const {
    const Step step = check_unpolled(ring_.mask);
    if constexpr (kPace == Pace::kGeneral) {
      if (step != Step::kEmpty) return step;
      if (cq_.config.ignore_overrun) return Step::kDone;
      return worker_.refuse({.cause = Cause::kCqOverrun, .key = ring_.adapter.number_of(cq_)});
    }
    return step;
  }

  // The store of the last byte is the one that commits.
  UHCA_INLINE Step write(const Cqe& cqe, u64 time) const {
    const bool wide = kPace == Pace::kGeneral && cqe.carries_payload && cqe.length > 32;
    const u8 format = wide                  ? MLX5_INLINE_SCATTER_64
                      : cqe.carries_payload ? MLX5_INLINE_SCATTER_32
                                            : 0;
    const u64 op_own = cqe.op_own + format + ((producer() & (ring_.mask + 1)) != 0 ? 1 : 0);
    // A withheld CQE keeps its true last byte in the one before.
    const u64 ending = cqe.withheld ? op_own << 8 | hw::kWithheldCqe | op_own : op_own;
    const u64 first = big_endian(u64{cqe.user_index} << 32 | cqe.immediate);
    const u64 second = big_endian(u64{cqe.length});
    const u64 third = big_endian(cqe.syndrome != 0 ? with_vendor_syndrome(cqe.syndrome) : time);
    const u64 last = big_endian(u64{u32{cqe.wqe_opcode} << 24 | cqe.qp} << 32 |
                                u64{cqe.wqe_counter} << 16 | ending);
    u8* entry = ring_.find(worker_, producer());
    if (entry != nullptr) note_release(entry + (1U << ring_.log_stride) - 1);
    if constexpr (kPace == Pace::kFast) {
      STEP(cqe.carries_payload ? worker_.copy_short(entry, cqe.payload, cqe.length)
                               : worker_.put<kPace>(entry, *cqe.origin));
      return worker_.store_words<kPace>(entry + sizeof(Origin), first, second, third, last);
    } else {
      struct Short {
        Origin origin;
        std::array<u64, 4> words;
      } tail{*cqe.origin, {first, second, third, last}};
      if (cqe.carries_payload && !wide) std::memcpy(&tail.origin, cqe.payload, cqe.length);
      const u32 stride = 1U << ring_.log_stride;
      if (entry != nullptr && !wide) [[likely]]
        return worker_.put(entry + stride - sizeof tail, tail);

      const struct {
        std::array<u8, 64> payload;
        Short tail;
      } whole{wide ? padded(cqe) : std::array<u8, 64>{}, tail};
      if (entry != nullptr) return worker_.put(entry, whole);
      const ConstBytes bytes = wide ? bytes_of(whole) : bytes_of(tail);
      const u64 end = ring_.offset(producer()) + stride;
      return write_ring_slowly(worker_, ring_.adapter, cq_.ring, end - bytes.size(), bytes);
    }
  }

  static std::array<u8, 64> padded(const Cqe& cqe) {
    std::array<u8, 64> bytes{};
    std::memcpy(bytes.data(), cqe.payload, cqe.length);
    return bytes;
  }

  Worker& worker_;
  Cq& cq_;
  const Ring& ring_;
  ClaimWord claim_;
};

// Takes the CQ's claim, and finishes what its last holder left.
Step claim_cq(Worker& worker, AdapterState& adapter, Cq& cq);

// Releases the claim or leaves it biased, once the CQE at `index` has been added, and sees to the
// CQ's event.
void conclude(Worker& worker, AdapterState& adapter, Cq& cq, u32 index);

// Calls `add(writer)` with the CQ's claim. It returns kDone if and only if it has added a CQE.
template <class Add>
Step with_cq(Worker& worker, AdapterState& adapter, Cq& cq, Add add) {
  STEP(claim_cq(worker, adapter, cq));
  AnyRing ring = ring_of(adapter, cq);
  CqWriter writer(worker, cq, ring);
  const Step step = add(writer);
  step == Step::kDone ? conclude(worker, adapter, cq, writer.producer())
                      : release(worker, cq.claim);
  return step;
}

// Finishes what the claim's last holder left, and adds nothing.
inline Step settle_cq(Worker& worker, AdapterState& adapter, Cq& cq) {
  STEP(claim_cq(worker, adapter, cq));
  release(worker, cq.claim);
  return Step::kDone;
}

// Has the daemon look at a CQ, SRQ or QP now.
template <u32 kSize>
[[gnu::noinline]] void alert(Worker& worker, const AdapterState& adapter, Bitmap<kSize>& alerted,
                             u32 number) {
  alerted.add(number);
  worker.fabric().alerted.add(adapter.index);
  worker.wake_daemon();
}

// Has the daemon look at the adapter's stalled queues and raised events at its next tick.
inline void remind_daemon(Worker& worker, const AdapterState& adapter) {
  FabricState& fabric = worker.fabric();
  fabric.stalled.add(adapter.index);
  if (!fabric.daemon_ticking.load()) worker.wake_daemon();
}

}  // namespace uhca::model
