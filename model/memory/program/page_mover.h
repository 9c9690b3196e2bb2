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

// Bounds the memory that exists twice, and how long the device is held off.
inline constexpr u64 kMostMovedBytes = u64{8} << 20;

// Pages and their place in the arena. It holds all that a move needs, since the pages may be those
// of the heap on which the bus's other objects lie.
struct Move {
  Range pages;
  ArenaAddress place{};
  int file = -1;        // the arena; -1 if the program has closed it
  u8* alias = nullptr;  // the place, in the process's shared mapping of the arena
  int protection = 0;
  bool locked = false;
  u32 notes = 0;  // PageNote
};

// Whether this thread would store to the range in the course of a move, because it has the thread's
// stack frames, its errno or its control block.
bool in_use_by_this_thread(Range range);

// Puts private anonymous memory, of at most kMostMovedBytes, into a place that is empty.
bool move_in(Move move);
// Makes at most kMostMovedBytes of shared pages anonymous. If it fails, they are shared as before.
bool move_out(Move move);

// `spare` is the place in a private mapping of the arena, which this uses up.
bool make_remnant(const Move& move, u8* spare);
// Gives a remnant its own copy of at most kMostMovedBytes, so that the place can be emptied.
bool detach_remnant(const Move& move);

// Makes private memory one anonymous mapping, unless there is no room for it to grow to
// `new_length`. Nothing may be storing to it, which a program that lets mremap move it has to see
// to.
bool rejoin(Range range, u64 new_length, int protection, u32 notes);

// Maps anonymous memory after the range, as mremap would in growing it. False if there is no room.
bool extend(Range range, u64 new_length, int protection, u32 notes);

}  // namespace uhca::model
