// How a step of the engine ends. The *engine* is the code that moves messages: transport/ and
// memory/.
#pragma once

#include "base/types.h"

namespace uhca::model {

enum class Step : u8 {
  kDone,
  kAgain,    // The step has only prepared the way, so take it again.
  kRevoked,  // The lease has ended and nothing is committed, so renew it and start again.
  kBusy,     // Another worker holds a claim.
  kEmpty,    // The queue has no WQE.
  // The step cannot be taken, and Worker::fault says why. A client leaves it to the daemon, which
  // may be able to. If the daemon cannot, it is an error.
  kRefused,
};

enum class Cause : u8 {
  kOutOfReach,  // Only the daemon can do this.
  kUnknownKey,
  kInvalidatedKey,
  kWrongPd,
  kWrongQp,
  kNoRight,
  kNotInvalidatable,
  kOutOfBounds,
  kUnmapped,
  kNoAddressSpace,  // This process cannot map the part of the arena that holds the memory.
  kOwnerHalted,     // The memory's process has died, or was stopped while it held the pages.
  kVanished,        // It has unmapped or protected the memory without the shim's knowledge.
  kForbidden,       // The kernel lets nobody else at its memory.
  kNotMapped,       // The memory is paged on demand, and the process could not touch it either.
  kPageFault,       // The driver has not made the page present (privileged/page_faults.h).
  kMalformedWqe,
  kTooLong,
  kCqOverrun,
  kCqUnusable,
};

enum class Right : u8 {
  kLocalRead = 1,
  kLocalWrite = 2,
  kRemoteRead = 4,
  kRemoteWrite = 8,
  kRemoteAtomic = 16,
};

constexpr bool writes(Right right) {
  return right != Right::kLocalRead && right != Right::kRemoteRead;
}

// The engine writes this only when a step is refused, so that explanations cost the success path
// nothing.
struct Fault {
  Cause cause = Cause::kOutOfReach;
  Right right = Right::kLocalRead;
  u32 key = 0;  // A CQ's fault has the CQ's number here.
  u64 address = 0;
  u64 length = 0;
};

}  // namespace uhca::model

// Returns from the enclosing function unless the step is done.
#define STEP(...)                                                                      \
  if (const Step step_result = (__VA_ARGS__); step_result != Step::kDone) [[unlikely]] \
  return step_result
