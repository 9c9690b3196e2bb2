// The events that a card's Q counters count. A QP's events go to the set that its context names.
#pragma once

#include <array>

#include "base/types.h"

namespace uhca::model {

enum class QCounter : u8 {
  // These are the responder's.
  kWriteRequests,
  kReadRequests,
  kAtomicRequests,
  kOutOfBuffer,
  kOutOfSequence,
  kDuplicateRequests,
  kResponderLengthErrors,
  kResponderAccessErrors,
  kFailedReceives,  // This includes the flushed ones, as does kFailedSends.
  kFlushedReceives,

  // These are the requester's.
  kRnrRetries,
  kSequenceNakRetries,
  kImpliedNakRetries,
  kTimeoutRetries,
  kFailedSends,
  kFlushedSends,
  kRemoteInvalidRequests,
  kRemoteAccessErrors,
  kRnrRetriesExceeded,
  kRetriesExceeded,
};

inline constexpr u32 kQCounters = raw(QCounter::kRetriesExceeded) + 1;
inline constexpr u32 kCounterSets = 256;  // Nobody reads set 0, which is for QPs that name none.

using QCounts = std::array<u32, kQCounters>;

}  // namespace uhca::model
