// What the bus knows of the process as a whole, whichever fabrics it has joined.
#pragma once

#include "base/blocked_signals.h"
#include "base/kept_errno.h"
#include "base/no_cancellation.h"
#include "model/memory/program/range.h"

namespace uhca::model {

// Guards all of the bus's records. Its holder takes no signal, cannot be cancelled and calls
// nothing of the program's, not even malloc. So any thread may wait for it, whatever that thread
// holds.
//
// It is never held across a fork. A child, however it was made, finds it free.
class ProcessLock {
 public:
  ProcessLock();
  ProcessLock(const ProcessLock&) = delete;
  ~ProcessLock();  // restores errno too

  // Comes before the first lock. False if memory is short.
  static bool prepare();
  // Whether the caller has it, and so is the bus itself and not the program.
  static bool held_here();
  // For a kernel that lacks MADV_WIPEONFORK.
  static void note_fork_in_child();

 private:
  KeptErrno kept_;
  NoCancellation uninterrupted_;
  BlockedSignals undisturbed_;
};

// Tells a process from the ancestors whose memory it has inherited. Needs no lock.
u32 process_identity();

// Whether no other thread can store to the caller's memory. False if it cannot tell.
bool is_alone();

// Counts the threads that are between fork's handlers, when no page may become shared.
u32& forks_under_way();

// What /proc/self/maps does not say of a page.
enum PageNote : u32 {
  kDontFork = 1,  // These three are the program's advice.
  kWipeOnFork = 2,
  kDontDump = 4,
  kUnknownAdvice = 8,  // It may have any of them.
  kOnceShared = 16,    // Sharing may have left it in another mapping than its neighbours.
  kRemnant = 32,       // It is in a private mapping of an arena: see page_mover.h.
};
inline constexpr u32 kAnyAdvice = kDontFork | kWipeOnFork | kDontDump | kUnknownAdvice;

const RangeMap& page_notes();
void note_pages(Range range, u32 set, u32 clear = 0);
bool any_page_has(Range range, u32 notes);

// A filter that needs no lock, and spares the program's calls on all other memory from taking one.
void take_interest(Range range);
bool may_be_of_interest(Range range);

}  // namespace uhca::model
