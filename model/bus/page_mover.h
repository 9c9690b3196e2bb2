// Moving pages between private memory and the arena, in place and unnoticed.
//
// A move is a copy and then a change of mapping, so a store between the two would be lost. Nothing
// can store while the process has one thread with its signals blocked, or while a userfaultfd
// holds up writers, the kernel among them.
#pragma once

#include "model/bus/range.h"
#include "model/state/arena.h"

namespace uhca::model {

// Whether move_in can work now.
bool can_hold_writers();

// For private anonymous memory, into a zeroed part of the arena. Returns how many bytes from the
// start of the range have moved.
u64 move_in(const Arena& arena, Range range, ArenaAddress to);

enum class MovedOut : u8 {
  kAnonymous,
  // Writers could not be held, so the memory is now a private mapping of the arena, with a copy of
  // every page. That needs no pause. Its part of the arena must stay empty for ever.
  kPrivateMapping,
};

// With `writers_idle` the caller vouches that nothing is storing to the range.
MovedOut move_out(const Arena& arena, Range range, ArenaAddress from, int protection,
                  bool writers_idle = false);

// A private copy of part of the arena, at a new address. Null if memory is short.
u8* copy_of(const Arena& arena, ArenaAddress from, u64 size);

// Puts `copy`, which may be null, in the place of `piece`. Frees it if that fails.
bool install(u8* copy, Range piece, int protection);

// Makes any readable memory anonymous. Nothing may be storing to it.
void replace_with_copy(Range range, int protection);

// Turns a shared mapping of the arena into kPrivateMapping.
void map_privately(const Arena& arena, Range range, ArenaAddress from, int protection);

}  // namespace uhca::model
