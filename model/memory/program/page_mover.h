// Moving pages between private memory and the arena, in place and unnoticed.
//
// A move that copies and then changes the mapping would lose a store between the two. So it needs a
// process with one thread, the ProcessLock, which blocks signals, and a device that is held off.
//
// With threads, pages leave the arena as a *remnant*: a private mapping of the same part of the
// file. A store before that change lands in the file, and one after it in a copy of the file's
// page.
#pragma once

#include "model/memory/program/range.h"
#include "model/shared/window.h"

namespace uhca::model {

// This bounds how much memory exists twice in a move, and how long the device is held off.
inline constexpr u64 kMostMovedBytes = u64{8} << 20;

// A page's *place* is where it lies in the arena while it is shared. A Move holds all that moving
// needs, because the pages may be those of the heap on which the bus's other objects lie.
struct Move {
  Range pages;
  ArenaAddress place{};
  int file = -1;        // This is the arena's file, or -1 if the program has closed it.
  u8* alias = nullptr;  // The process's shared mapping of the arena has the place here.
  int protection = 0;
  bool locked = false;
  u32 notes = 0;  // These are PageNote bits.
};

// Says whether the range has this thread's stack frames, errno or control block, to which the
// thread would store in the course of a move.
bool in_use_by_this_thread(Range range);

// Puts private anonymous memory, of at most kMostMovedBytes, into a place that is empty.
bool move_in(Move move);
// Makes at most kMostMovedBytes of shared pages anonymous. If it fails, they are shared as before.
bool move_out(Move move);

// Moves `spare` over the pages. It must be their place in a private mapping of the arena.
bool make_remnant(const Move& move, u8* spare);
// Gives a remnant its own copy of at most kMostMovedBytes, so that the place can be emptied.
bool detach_remnant(const Move& move);

// Copies private memory into one anonymous mapping, and fails if that could not grow to
// `new_length`. No thread may be storing to it, but a program that lets mremap move it sees to
// that.
bool rejoin(Range range, u64 new_length, int protection, u32 notes);

// Maps anonymous memory after the range, as mremap would in growing it. False if there is no room.
bool extend(Range range, u64 new_length, int protection, u32 notes);

}  // namespace uhca::model
