// ThreadSanitizer sees neither what the daemon does nor the model's stores in assembly, and either
// may be all that orders two threads' accesses. These functions tell it of such an order. In any
// other build they are empty.
#pragma once

#if defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#endif

#include "base/inline.h"

namespace uhca {

#if defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitizesThreads = true;

// What this thread has done so far precedes what another does after its next acquire of `word`,
// whether by note_acquire() or by an atomic load.
inline void note_release(void* word) { __tsan_release(word); }
inline void note_acquire(void* word) { __tsan_acquire(word); }
#else
inline constexpr bool kSanitizesThreads = false;

UHCA_INLINE void note_release(void* /*word*/) {}
UHCA_INLINE void note_acquire(void* /*word*/) {}
#endif

// A thread releases this when it has read WQEs that it leaves for the daemon to complete. A poller
// acquires it, because the daemon's CQE lets the program overwrite them. It is one word for the
// whole process, so it declares more order than there is: use it on no path that every post takes.
inline char work_left_to_daemon;

}  // namespace uhca
