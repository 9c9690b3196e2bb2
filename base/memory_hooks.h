// How the shim tells the model's bus what the application is doing to its memory.
#pragma once

#include <atomic>

#include "base/types.h"

namespace uhca {

enum class MemoryChange : u8 {
  kNone,
  kUnmapped,
  kReplaced,         // Whatever was there has been unmapped or moved, as a new mapping shows.
  kDiscarded,        // by MADV_DONTNEED
  kTrimmed,          // glibc has done the same to the top of a heap, with no `changing` before it.
  kProtected,        // The argument is the protection.
  kPartlyProtected,  // The same, by a call that failed on its way.
  kAdvised,          // The argument is the advice.
  kAdvisedEarlier,   // The advice came before the hooks, so the mapping may be another by now.
};

enum class Remap : u8 { kGoAhead, kNoMemory, kGrownInPlace };

// Addresses and lengths are those of whole pages. No hook changes errno.
struct MemoryHooks {
  // Counts registrations. A change leaves alone those made since the shim read this before the
  // call.
  const std::atomic<u64>* registrations;

  // False, with no lock taken, if the bus has nothing to do with the range.
  bool (*concerns)(u64 address, u64 length);

  // Makes the range ordinary memory, and holds the device off it until `changed` has covered it.
  void (*changing)(u64 address, u64 length);
  void (*changed)(u64 address, u64 length, MemoryChange change, int argument, u64 registrations);

  // Comes after `changing`, if valid arguments ask for the range to grow or move.
  Remap (*prepare_to_remap)(u64 address, u64 length, u64 new_length, bool may_move);
  // The mapping that was at `from` is now at `to`.
  void (*remapped)(u64 from, u64 length, u64 to, u64 new_length);

  // Whether the range has memory that is anonymous to the program, but a file to the kernel.
  bool (*is_disguised)(u64 address, u64 length);
  u64 (*mapping_length)(u64 address);  // of the file's mappings that start there; zero if unknown
  bool (*forking)();                   // False if the child would share memory with its parent.
  bool (*lock_all)(int flags);  // Does mlockall's work. If false, the kernel will refuse too.
};

// The shim exports a function of this name and type.
inline constexpr const char* kWatchMemorySymbol = "uhca_watch_memory";
using WatchMemory = void(const MemoryHooks* hooks);

// Under --strict the shim also tells of each block that the program frees or resizes, and of each
// range that it unmaps. `how` is "freed", for example.
using FreeHook = void(u64 address, u64 length, const char* how) noexcept;
inline constexpr const char* kWatchFreesSymbol = "uhca_watch_frees";
using WatchFrees = void(FreeHook* hook);

}  // namespace uhca
