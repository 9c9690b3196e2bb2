// The arena is one sparse file that every process of a fabric maps, a gibibyte at a time.
//
// It is cut into windows. Window 0 holds the fabric's and the adapters' state. Each process has one
// of the others, for its page table, its queues and the registered pages that it shares.
#pragma once

#include <sys/uio.h>

#include <array>
#include <atomic>
#include <memory>

#include "base/death_flag.h"
#include "base/private_fd.h"
#include "base/result.h"
#include "model/shared/bitmap.h"
#include "model/shared/window.h"

namespace uhca::model {

inline constexpr u64 kAdapterBytes = u64{256} << 20;
inline constexpr u32 kMaxAdapters = kWindowBytes / kAdapterBytes;  // from 1; the fabric is 0
inline constexpr u32 kMaxWorkers = 8192;                           // from 1

inline constexpr u32 kTokenBits = 40;  // of which the low ones name the worker's slot

// One thread's presence in the engine. See model/shared/worker.h.
struct alignas(128) WorkerSlot {
  std::atomic<u64> permit;     // the thread's token while it may write; the daemon clears it
  std::atomic<u64> active;     // the token until the thread is known to have stopped writing
  std::atomic<u64> inside;     // which send queue it is running; zero while it is outside
  std::atomic<bool> unfenced;  // it may enter with no barrier, so the daemon has to force one
  std::atomic<u32> window;     // zero while the slot is free
  std::atomic<pid_t> thread;
  u64 round;    // outlives the thread, so that no token comes twice
  iovec local;  // of a system call that may be pending, where the daemon can empty it
};

struct FabricState {
  // Changes with any key, mapping, QP, port or route, which empties every worker's caches.
  alignas(128) std::atomic<u64> generation;
  u64 clock_scale;  // nanoseconds per tick, in 32.32 fixed point
  DeathFlag daemon_dead;
  bool forces_barriers;  // the daemon has membarrier(2)

  // The daemon will look at stalled queues soon without being woken.
  alignas(128) std::atomic<bool> daemon_ticking;
  Bitmap<kMaxAdapters> alerted;
  Bitmap<kMaxAdapters> stalled;

  alignas(128) std::atomic<u32> worker_limit;  // no slot from here on has been used
  std::array<std::atomic<pid_t>, kMaxWindows> processes;
  // A forked child may still read through this much of each window's kSharedPages, and so no later
  // owner of the window may share pages there.
  std::array<std::atomic<u64>, kMaxWindows> retired_bytes;
  std::array<WorkerSlot, kMaxWorkers> workers;
};

struct AdapterState;

// One process's view of the arena. Thread-safe.
//
// The host program may close our descriptors and reuse their numbers, so each use of one checks
// first that it is still ours.
class Arena {
 public:
  // `wake` is the eventfd on which the daemon sleeps.
  static Result<std::unique_ptr<Arena>> open(Fd file, Fd wake);
  ~Arena();

  // Null if the address space is exhausted. Good up to the end of the chunk.
  u8* at(ArenaAddress address) {
    u8* chunk = chunks_[raw(address) >> kLogChunkBytes].load(std::memory_order_acquire);
    if (chunk == nullptr) [[unlikely]]
      return map(address);
    return chunk + (raw(address) & (kChunkBytes - 1));
  }

  FabricState& fabric() const { return *fabric_; }
  AdapterState* adapter(u32 index) {
    return reinterpret_cast<AdapterState*>(at(ArenaAddress{index * kAdapterBytes}));
  }
  // Null unless the IOVA is in a process's window, and that can be mapped.
  std::atomic<PageEntry>* page_entry(Iova iova);
  Users* page_users(Iova iova);

  // Takes these in the place of any that the host program has closed.
  void replace_descriptors(Fd file, Fd wake);

  u64 inode() const { return inode_; }
  int file() const { return file_.get(); }  // -1 if the host program has closed it
  int wake_fd() const { return wake_.get(); }
  void wake_daemon() const;

  // Frees the memory, which then reads as zero. False if it could not.
  bool discard(ArenaAddress address, u64 size);

 private:
  static constexpr u64 kChunks = window_start(kMaxWindows) >> kLogChunkBytes;

  Arena(Fd file, Fd wake) : file_(std::move(file)), wake_(std::move(wake)) {}
  [[gnu::noinline]] u8* map(ArenaAddress address);
  u8* page_record(Iova iova, WindowPart table);

  CheckedFd file_;
  CheckedFd wake_;
  u64 inode_ = 0;
  FabricState* fabric_ = nullptr;
  std::atomic<u8*>* chunks_ = nullptr;
};

}  // namespace uhca::model
