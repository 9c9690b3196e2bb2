// State that has to change in one store, and so is packed into one 64-bit word. These classes shift
// and mask by hand, because the compiler makes much longer code for bit-fields.
#pragma once

#include "base/inline.h"
#include "model/shared/infiniband.h"

namespace uhca::model {

inline constexpr u32 kLeaseBits = 40;  // The low ones name the worker's slot.
inline constexpr u32 kCounterMask = 0xffffff;

// The lease that holds a claim (claim.h), or zero, and a 24-bit counter that the claim protects.
struct ClaimWord {
  u64 bits;

  UHCA_INLINE u64 holder() const { return bits & ((u64{1} << kLeaseBits) - 1); }
  UHCA_INLINE u32 counter() const { return bits >> kLeaseBits; }
  UHCA_INLINE ClaimWord held_by(u64 lease) const { return {u64{counter()} << kLeaseBits | lease}; }
  UHCA_INLINE ClaimWord counted() const { return {bits + (u64{1} << kLeaseBits)}; }
};

// What a responder expects next.
struct Sequence {
  // The kind of message whose first packet the responder has taken, but not its last.
  enum class Open : u8 { kNone, kSend, kWrite };

  static constexpr u64 kStaged = u64{1} << 31;

  u64 bits;

  UHCA_INLINE u32 psn() const { return bits & kPsnMask; }
  UHCA_INLINE Open open() const { return static_cast<Open>(bits >> 24 & 3); }
  UHCA_INLINE u32 msn() const { return bits >> 32; }
  // Says whether the payload of an earlier SEND may still be on the stage of the QP's CQ.
  UHCA_INLINE bool staged() const { return (bits & kStaged) != 0; }
  // One comparison says that `psn` is expected, no message is open and none is staged.
  UHCA_INLINE bool idle_at(u32 psn) const { return static_cast<u32>(bits) == psn; }

  UHCA_INLINE Sequence with_staged(bool staged) const {
    return {staged ? bits | kStaged : bits & ~kStaged};
  }
  UHCA_INLINE Sequence after(u32 packets, u32 messages, Open open = Open::kNone) const {
    constexpr u64 kLasting = u64{kPsnMask} << 32 | kStaged | kPsnMask;
    return {((bits + packets + (u64{messages} << 32)) & kLasting) | u64{raw(open)} << 24};
  }
  bool operator==(const Sequence&) const = default;
};

// The receive WQE that a QP will use next.
struct ReceiveCursor {
  u64 bits;

  UHCA_INLINE static ReceiveCursor at(u16 taken, u16 posted = 0) {
    return {u32{posted} << 16 | taken};
  }
  UHCA_INLINE u16 taken() const { return bits; }         // This counts WQEs of SRQs too.
  UHCA_INLINE u16 posted() const { return bits >> 16; }  // The record had this when last read.

  // A QP holds a WQE of an SRQ from a message's first packet until its completion.
  UHCA_INLINE ReceiveCursor holding(u16 srq, u16 index) const {
    return {u64{1} << 48 | u64{srq} << 32 | at(taken() + 1, index).bits};
  }
  UHCA_INLINE bool holds() const { return bits >> 48 != 0; }
  UHCA_INLINE u16 held_srq() const { return bits >> 32; }
  UHCA_INLINE u16 held_index() const { return bits >> 16; }
  bool operator==(const ReceiveCursor&) const = default;
};

// The WQE that an SRQ will hand out next.
struct SrqCursor {
  u64 bits;

  UHCA_INLINE static SrqCursor at(u16 head, u16 taken, u16 posted) {
    return {u64{posted} << 32 | u32{taken} << 16 | head};
  }
  UHCA_INLINE u16 head() const { return bits; }
  UHCA_INLINE u16 taken() const { return bits >> 16; }
  UHCA_INLINE u16 posted() const { return bits >> 32; }  // The record had this when last read.
  bool operator==(const SrqCursor&) const = default;
};

}  // namespace uhca::model
