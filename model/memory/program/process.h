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
  ~ProcessLock();  // It restores errno too.

  // This must run before anyone takes the lock. It returns false if memory is short.
  static bool prepare();
  // Says whether this thread has the lock, in which case the bus and not the program is calling.
  static bool held_here();
  // A forked child calls this to free the lock, in case the kernel lacks MADV_WIPEONFORK.
  static void note_fork_in_child();

 private:
  KeptErrno kept_;
  NoCancellation uninterrupted_;
  BlockedSignals undisturbed_;
};

// Returns a number that differs between a process and its forked children. It needs no lock.
u32 process_identity();

// Returns true only if it is certain that no other thread can store to the caller's memory.
bool is_alone();

// Counts the threads that are between fork's handlers, when no page may become shared.
u32& forks_under_way();

// The bus notes these facts about a page, because /proc/self/maps does not show them.
enum PageNote : u32 {
  kDontFork = 1,  // These three are the program's advice.
  kWipeOnFork = 2,
  kDontDump = 4,
  kUnknownAdvice = 8,  // The page may have had any of that advice.
  kOnceShared = 16,    // Sharing may have split the page's mapping from its neighbours'.
  kRemnant = 32,       // The page is in a private mapping of an arena: see page_mover.h.
};
inline constexpr u32 kAnyAdvice = kDontFork | kWipeOnFork | kDontDump | kUnknownAdvice;

const RangeMap& page_notes();
void note_pages(Range range, u32 set, u32 clear = 0);
bool any_page_has(Range range, u32 notes);

// The bus marks the ranges that it cares about, so that the program's calls on other memory need
// not take the lock. The test needs no lock either, and may say yes wrongly.
void take_interest(Range range);
bool may_be_of_interest(Range range);

}  // namespace uhca::model
